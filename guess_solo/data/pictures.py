"""An image in memory, in one of the two forms that views are made from."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from guess_solo.config.bands import Bands
from guess_solo.data.bands import WHITE, from_pillow, read_raw
from guess_solo.data.decoding import as_shown, read_image
from guess_solo.data.raw import Raw
from guess_solo.errors import InputError

Picture = Image.Image | np.ndarray
"""An RGB image of Pillow's, or for any other bands H x W x C values from 0 to `WHITE`."""

RGB = 3
PILLOWS_CHANNELS = (1, 3, 4)
"""Grey, RGB and RGBA, which all become RGB where that is asked for."""


def as_picture(image: Any, channels: int) -> Picture:
    if isinstance(image, str | os.PathLike):
        image = read_image(Path(image))
    if isinstance(image, Image.Image):
        if channels == RGB:
            return as_shown(image)
        image = np.asarray(as_shown(image).convert("L") if channels == 1 else image)
    values = _levels(channels_last(image, channels))
    if channels == RGB and values.shape[2] in PILLOWS_CHANNELS:
        pixels = values if values.dtype == np.uint8 else values.round().astype(np.uint8)
        return as_shown(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    if values.shape[2] != channels:
        raise InputError(f"It has {values.shape[2]} channel(s), and {channels} are expected.")
    return values


def as_raw(image: Any, channels: int, bands: Bands | None = None) -> Raw:
    if isinstance(image, str | os.PathLike):
        return read_raw(Path(image), bands)
    if isinstance(image, Image.Image):
        return from_pillow(image)
    return Raw(channels_last(image, channels))


def channels_last(image: Any, channels: int = RGB) -> np.ndarray:
    """An image as H x W x C. A tensor's channels are taken to be first and an array's last.

    If only the other end can be the channels, that one is taken.
    """
    if not isinstance(image, np.ndarray | Tensor) or image.ndim not in (2, 3) or 0 in image.shape:
        kind = f"{type(image).__name__} {tuple(getattr(image, 'shape', ())) or ''}".strip()
        raise InputError(f"Expected a PIL image, or an array or tensor of one, but got {kind}.")
    is_first = isinstance(image, Tensor)
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if image.ndim == 2:
        return image[..., None]
    possible = PILLOWS_CHANNELS if channels == RGB else (channels,)
    first, last = image.shape[0] in possible, image.shape[2] in possible
    return np.moveaxis(image, 0, 2) if (is_first if first == last else first) else image


def _levels(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    white = WHITE if values.dtype.kind in "iu" else 1
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(
            f"Its {values.dtype} values span {values.min():g} to {values.max():g}. Give bytes, or "
            "floats from 0 to 1 that are not normalised, or train with data.bands.ranges set."
        )
    return values.astype(np.float32) * np.float32(WHITE / white)


def size_of(picture: Picture) -> tuple[int, int]:
    """A picture's width and height."""
    return (picture.shape[1], picture.shape[0]) if isinstance(picture, np.ndarray) else picture.size


def shown_bands(count: int) -> list[int]:
    """The bands that a page shows as red, green and blue: the first, the middle and the last."""
    return [0, (count - 1) // 2, count - 1]


def as_tensor(pixels: np.ndarray | Tensor, device: torch.device | None = None) -> Tensor:
    """N x C x H x W floats, from N x H x W x C pixels. Bytes travel to the device as bytes."""
    return torch.as_tensor(pixels).to(device).permute(0, 3, 1, 2).contiguous().float()

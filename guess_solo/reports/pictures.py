"""Pictures as they are shown, with or without a heat map."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from guess_solo.data.pictures import Picture, shown_bands

MIN_SIDE = 224
"""A smaller picture is enlarged, so that its map can be read."""
OPACITY = 0.7
"""The opacity of a heat map at its peak."""


class Shown(NamedTuple):
    picture: Image.Image
    name: str
    note: str


class Gallery(NamedTuple):
    title: str
    note: str
    items: list[Shown]


def as_rgb(picture: Picture) -> Image.Image:
    if not isinstance(picture, np.ndarray):
        return picture
    return Image.fromarray(picture[..., shown_bands(picture.shape[2])].round().astype(np.uint8))


def with_heat(picture: Picture, heat: np.ndarray, max_side: int) -> Image.Image:
    """A picture under a heat map, which is clear up to its median and red at its peak."""
    from matplotlib import colormaps

    image = as_rgb(picture)
    scale = min(max(max(image.size), MIN_SIDE), max_side) / max(image.size)
    width, height = (max(1, round(scale * side)) for side in image.size)
    above = (heat - np.median(heat)).clip(0).astype(np.float32)
    shares = Image.fromarray(above / max(above.max(), 1e-12))
    levels = np.asarray(shares.resize((width, height), Image.Resampling.BILINEAR))
    colours = colormaps["turbo"](0.1 + 0.8 * levels, OPACITY * levels, bytes=True)
    base = image.resize((width, height), Image.Resampling.BICUBIC).convert("RGBA")
    return Image.alpha_composite(base, Image.fromarray(colours)).convert("RGB")

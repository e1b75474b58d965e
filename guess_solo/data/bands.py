"""Reads a scientific image's values as they are stored, and scales its bands."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from guess_solo.config.bands import Bands
from guess_solo.data import tiff
from guess_solo.data.decoding import as_shown, open_image, reading
from guess_solo.data.raw import Raw, without_alpha
from guess_solo.errors import InputError

WHITE = 255
LARGEST = 1e30
"""Beyond it, a value stands for a missing one, as GIS programs' -3.4e38 does."""


def is_scientific(path: Path) -> bool:
    return is_deep(path) or not is_picture(path)


def is_deep(path: Path) -> bool:
    """Whether it has more than 8 bits."""
    with reading(path) as file, tiff.opened(file) as series:
        if series:
            return series[0].dtype not in (np.uint8, bool)
        return _is_deep_png(file) or open_image(file).mode.startswith(("I", "F"))


def is_picture(path: Path) -> bool:
    """Whether it has no bands or depths beyond what a viewer shows."""
    with reading(path) as file, tiff.opened(file) as series:
        if series:
            return tiff.is_picture(series)
        return not _is_deep_png(file) or _from_png(file, None).values.shape[2] in (1, 3)


def read_raw(path: Path, bands: Bands | None = None) -> Raw:
    """Where the file can be read in two ways, the `count` of `bands` decides."""
    with reading(path) as file, tiff.opened(file) as series:
        if series:
            return tiff.read(series, bands)
        file.seek(0)
        image = open_image(file)
        return (
            _from_png(file, bands.count if bands else None)
            if _is_deep_png(file)
            else from_pillow(image)
        )


def _from_png(file: BinaryIO, count: int | None) -> Raw:
    import imagecodecs  # Pillow keeps 8 bits of a PNG's colours.

    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    samples = values.shape[2]
    return Raw(without_alpha(values, [] if samples % 2 else [samples - 1], count), samples > 2)


def from_pillow(image: Image.Image) -> Raw:
    if image.mode.startswith(("I", "F")) or image.mode == "L":
        return Raw(np.asarray(ImageOps.exif_transpose(image))[..., None])
    return Raw(np.asarray(as_shown(image)), True)


def picked(values: np.ndarray, bands: Bands) -> np.ndarray:
    """As floats, with NaN for every missing value."""
    if values.shape[2] != bands.count:
        raise InputError(f"It has {values.shape[2]} band(s), and {bands.count} are expected.")
    values = values[..., bands.pick].astype(np.result_type(values, np.float32))
    values[~(abs(values) <= LARGEST)] = np.nan
    return values


def scaled(values: np.ndarray, bands: Bands) -> np.ndarray:
    """The picked bands, from 0 to `WHITE` over their ranges. What is missing becomes 0."""
    values = picked(values, bands)
    low, high = np.array(bands.ranges).T
    values -= low
    values *= WHITE / (high - low)
    return np.nan_to_num(values.clip(0, WHITE)).astype(np.float32, order="C")


def check_scale(values: np.ndarray, bands: Bands) -> None:
    """Refuse bytes, fractions or larger numbers among the others: all would be black or white."""
    top = max(abs(end) for pair in bands.ranges or () for end in pair)
    sample = values[:: 1 + len(values) // 64, :: 1 + values.shape[1] // 64]
    sample = abs(picked(sample, bands))
    if not len(known := sample[sample > 0]):
        return
    is_float = values.dtype.kind == "f"
    are_fractions = is_float and known.max() <= 1 and (known < 1).any()
    is_dark = (values.dtype == np.uint8 and top > 4 * WHITE) or (
        are_fractions and top >= WHITE / 2 and float(top).is_integer()
    )
    is_bright = (top <= WHITE < np.median(known) / 2) or (
        top <= 2 and not is_float and np.median(known) > 8
    )
    if is_dark or is_bright:
        raise InputError(
            f"Its {values.dtype} values reach {known.max():g}, and those of the run's images "
            f"{top:g}. Save it on their scale."
        )


def _is_deep_png(file: BinaryIO) -> bool:
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    return start.startswith(b"\x89PNG") and start[24] == 16

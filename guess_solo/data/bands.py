"""Reads a scientific image's values as they are stored, and scales its bands."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from guess_solo.config.bands import Bands
from guess_solo.data.decoding import MAX_PIXELS, as_shown, open_image, reading
from guess_solo.errors import InputError

WHITE = 255
MAX_VALUES = 2 * MAX_PIXELS
LARGEST = 1e30
"""Beyond it, a value stands for a missing one, as GIS programs' -3.4e38 does."""

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Values of TIFF's tags.
WHITE_IS_ZERO, BLACK_IS_ZERO, COLOUR = 0, 1, 2
ALPHAS = (1, 2)
ORIENTATION, GDAL_NODATA = 274, 42113


class Raw(NamedTuple):
    values: np.ndarray
    """H x W x bands, with NaN where there is none."""
    is_rgb: bool = False
    """Whether the first three bands are said to be red, green and blue."""


def is_scientific(path: Path) -> bool:
    """Whether it has more than 8 bits, or bands that are no colours. Only its header is read."""
    with reading(path) as file, _as_tiff(file) as series:
        if series is None:
            return _is_deep_png(file) or open_image(file).mode.startswith(("I", "F"))
        if series.dtype not in (np.uint8, bool):
            return True
        is_rgb, page = series.keyframe.photometric == COLOUR, series.keyframe
        samples = page.samplesperpixel - sum(kind in ALPHAS for kind in page.extrasamples)
        # Plain pages are frames, as in a scanned document.
        return samples > (3 if is_rgb else 1) or (not is_rgb and bool(set(series.axes) & set("CQ")))


def read_raw(path: Path) -> Raw:
    with reading(path) as file, _as_tiff(file) as series:
        if series is not None:
            return _from_tiff(series)
        image = open_image(file)
        if not _is_deep_png(file):
            return from_pillow(image)
        import imagecodecs  # Pillow keeps 8 bits of a PNG's colours.

        values = np.atleast_3d(imagecodecs.png_decode(file.read()))
        count = values.shape[2]
        return Raw(_without_alpha(values, [] if count % 2 else [count - 1]), count > 2)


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


def _start(file: BinaryIO) -> bytes:
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    return start


def _is_deep_png(file: BinaryIO) -> bool:
    return (start := _start(file)).startswith(b"\x89PNG") and start[24] == 16


@contextlib.contextmanager
def _as_tiff(file: BinaryIO) -> Iterator[Any]:
    """tifffile's first series. None for other files, and for a palette or inks, left to Pillow."""
    if not _start(file).startswith(TIFF_STARTS):
        yield None
        return
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        is_plain = tiff.pages.first.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, COLOUR)
        yield tiff.series[0] if is_plain else None


def _from_tiff(series: Any) -> Raw:
    if math.prod(series.shape) > MAX_VALUES:
        raise InputError(f"it is over the limit of {MAX_VALUES:,} values")
    if series.dtype.kind not in "buif":
        raise InputError(f"its values are of the type {series.dtype}")
    page, values = series.keyframe, _bands_last(series.asarray(maxworkers=1), series.axes)
    if (nodata := page.tags.valueof(GDAL_NODATA)) is not None:
        values = _missing(values, values == float(nodata))
    if page.photometric == WHITE_IS_ZERO and series.dtype.kind == "u":
        values = (2**page.bitspersample - 1) - values
    first = page.samplesperpixel - len(page.extrasamples)
    alphas = [first + k for k, kind in enumerate(page.extrasamples) if kind in ALPHAS]
    is_laid_out = values.shape[2] == page.samplesperpixel
    values = _without_alpha(values, alphas if is_laid_out else [])
    values = _upright(values, page.tags.valueof(ORIENTATION, 1))
    return Raw(values, is_laid_out and page.photometric == COLOUR)


def _bands_last(values: np.ndarray, axes: str) -> np.ndarray:
    """Beside channels or samples, other axes hold frames. Without them, they hold the bands."""
    if axes in ("QYX", "QYS") and values.shape[2] < min(values.shape[:2]):
        return values  # An H x W x C array that was saved without a word about its axes.
    if set(axes) & set("CS"):
        values = values[tuple(slice(None) if axis in "YXCS" else slice(1) for axis in axes)]
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], -1)


def _without_alpha(values: np.ndarray, alphas: list[int]) -> np.ndarray:
    if not alphas:
        return values
    return _missing(np.delete(values, alphas, axis=2), values[..., alphas[:1]] == 0)


def _missing(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    return np.where(is_missing, np.nan, values.astype(np.result_type(values, np.float32)))


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation > 4 else values
    values = values[:, ::-1] if orientation in (2, 3, 6, 7) else values
    return values[::-1] if orientation in (3, 4, 7, 8) else values

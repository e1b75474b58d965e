"""Finds the bands of a TIFF, which may be its samples, planes, pages or channels."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from guess_solo.config.bands import Bands
from guess_solo.data.decoding import MAX_PIXELS
from guess_solo.data.raw import Raw, marked_missing, without_alpha
from guess_solo.errors import InputError

SUFFIXES = (".tif", ".tiff")
STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_VALUES = 2 * MAX_PIXELS
FEW_BANDS = 16
"""An axis of at most this length is not a picture's side."""

# Values of TIFF's tags.
WHITE_IS_ZERO, BLACK_IS_ZERO, COLOUR = 0, 1, 2
ALPHAS = (1, 2)
ORIENTATION, PAGE_NUMBER, GDAL_NODATA = 274, 297, 42113
IS_A_PAGE = 2


@contextlib.contextmanager
def opened(file: BinaryIO) -> Iterator[list[Any]]:
    """tifffile's series that are laid out like the first. Thumbnails and masks are left out.

    It is empty for other files, and for a palette or inks, which are left to Pillow.
    """
    start = file.read(4)
    file.seek(0)
    if start not in STARTS:
        yield []
        return
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        if tiff.pages.first.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, COLOUR):
            yield []
            return
        first, *others = tiff.series
        alike = (
            other for other in others if other.shape == first.shape and not other.keyframe.is_mask
        )
        yield [first, *alike]


def is_picture(series: list[Any]) -> bool:
    """Whether a viewer shows all that matters of it: grey or RGB, with any transparency."""
    first, page = series[0], series[0].keyframe
    alphas, colours = _alphas(page), 3 if page.photometric == COLOUR else 1
    if page.samplesperpixel - len(alphas) > colours:
        return False
    sizes = zip(first.axes, first.shape, strict=True)
    others = {axis for axis, size in sizes if axis not in "YXS" and size > 1}
    others |= {"I"} if len(series) > 1 else set()
    is_numbered = page.subfiletype & IS_A_PAGE or PAGE_NUMBER in page.tags
    is_scan = (is_numbered and page.resolution[0] > 1) or page.bitspersample == 1
    is_document = is_scan or (page.samplesperpixel > 1 and first.kind != "shaped")
    if others - {"I"} or (others and not is_document):
        return False
    return not alphas or read(series[:1]).values.shape[2] == colours


def read(series: list[Any], bands: Bands | None = None) -> Raw:
    """A TIFF's values. Where it can be read in two ways, the `count` of `bands` decides."""
    bands, first, page = bands or Bands(), series[0], series[0].keyframe
    series = series[:1] if bands.frames == "first" else series
    if len(series) * math.prod(first.shape) > MAX_VALUES:
        raise InputError(f"it is over the limit of {MAX_VALUES:,} values")
    if first.dtype.kind not in "buif":
        raise InputError(f"its values are of the type {first.dtype}")
    if len(series) > 1 and first.kind == "ome":
        raise InputError(f"it holds {len(series)} separate images, so save each on its own")

    if len(series) > 1:
        values = np.stack([part.asarray(maxworkers=1) for part in series])
    else:
        values = first.asarray(maxworkers=1)
    if (nodata := page.tags.valueof(GDAL_NODATA)) is not None:
        values = marked_missing(values, values == float(nodata))
    if page.photometric == WHITE_IS_ZERO and first.dtype.kind == "u":
        values = (2**page.bitspersample - 1) - values
    axes = "P" * (len(series) > 1) + first.axes
    # ImageJ calls the planes of a stack channels, unless it is told otherwise.
    is_grey = "C" not in axes or (axes == "CYX" and first.kind == "imagej")
    is_stack = axes.endswith("YX") and is_grey and values.ndim > 2
    if is_stack and bands.frames == "max":
        values, axes = np.fmax.reduce(values.reshape(-1, *values.shape[-2:])), "YX"
    values = _bands_last(values, axes, bands)
    is_laid_out = values.shape[2] == page.samplesperpixel
    values = without_alpha(values, _alphas(page) if is_laid_out else [], bands.count)
    values = _upright(values, page.tags.valueof(ORIENTATION, 1))
    return Raw(values, is_laid_out and page.photometric == COLOUR, axes[:-2] if is_stack else "")


def _alphas(page: Any) -> list[int]:
    first = page.samplesperpixel - len(page.extrasamples)
    return [first + k for k, kind in enumerate(page.extrasamples) if kind in ALPHAS]


def _bands_last(values: np.ndarray, axes: str, bands: Bands) -> np.ndarray:
    """The values as H x W x bands.

    Without an axis of channels or samples, all other axes hold bands. With one, they hold frames
    such as depths, of which each pixel takes its highest value.
    """
    is_unnamed = len(axes) > 2 and set(axes[:-2]) <= set("QI")
    if is_unnamed and _ends_in_bands(values.shape, bands.count):
        axes = "Z" * (len(axes) - 3) + "YXC"
    if set(axes) & set("CS"):
        frames = tuple(k for k, axis in enumerate(axes) if axis not in "YXCS")
        if bands.frames == "first":
            values = values[tuple(slice(1 if k in frames else None) for k in range(len(axes)))]
        elif frames:
            values = np.fmax.reduce(values, axis=frames, keepdims=True)
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], -1)


def _ends_in_bands(shape: tuple[int, ...], count: int | None) -> bool:
    """Whether an array that was saved without a word about its axes is H x W x C."""
    first, middle, last = shape[-3:]
    if (last == count) != (math.prod(shape[:-2]) == count):
        return last == count
    if middle in (first, last):  # The two equal ones are the sides of a square.
        return middle != last
    is_smaller = last < first
    is_odd_one = abs(math.log(last / middle)) > abs(math.log(first / middle))
    is_thin = min(first, last) <= FEW_BANDS and middle > 1.5 * min(first, last)
    if is_smaller == is_odd_one or is_thin or first == last or count:
        return is_smaller
    raise InputError(
        f"its shape is {' x '.join(map(str, shape))}, and it does not say which axis holds the "
        f"bands. Set data.bands.count={last} or {first}"
    )


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation > 4 else values
    values = values[:, ::-1] if orientation in (2, 3, 6, 7) else values
    return values[::-1] if orientation in (3, 4, 7, 8) else values

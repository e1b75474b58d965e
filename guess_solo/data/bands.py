"""Reads a scientific image's values as they are stored, and scales its bands."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from guess_solo.config.bands import Bands, Numbers
from guess_solo.data import tiff
from guess_solo.data.decoding import as_shown, open_image, reading
from guess_solo.data.raw import Raw, without_alpha
from guess_solo.errors import InputError

WHITE = 255
LARGEST = 1e30
"""A larger value stands for a missing one, as GIS programs' -3.4e38 does."""
PNG, JPEG_2000 = b"\x89PNG", b"\0\0\0\x0cjP  "


def is_scientific(path: Path) -> bool:
    return is_deep(path) or not is_picture(path) or _has_infrared(path)


def is_deep(path: Path) -> bool:
    """Whether it has more than 8 bits."""
    with reading(path) as file, tiff.opened(file) as series:
        if series:
            return series[0].dtype not in (np.uint8, bool)
        return _depth(file) > 8 or open_image(file).mode.startswith(("I", "F"))


def is_picture(path: Path) -> bool:
    """Whether it has no bands or depths beyond what a viewer shows."""
    with reading(path) as file, tiff.opened(file) as series:
        if series:
            return tiff.is_picture(series)
        return _depth(file) <= 8 or _decoded(file, None).values.shape[2] in (1, 3)


def read_raw(path: Path, bands: Bands | None = None) -> Raw:
    """A file's values. Where it can be read in two ways, the `count` of `bands` decides."""
    count = bands.count if bands else None
    with reading(path) as file, tiff.opened(file) as series:
        if series:
            return tiff.read(series, bands)
        is_deep, image = _depth(file) > 8, open_image(file)
        if is_deep and (image.format == "PNG" or image.mode.startswith("RGB")):
            return _decoded(file, count)
        if image.mode == "RGBA" and (count == 4 or (not count and _is_translucent(image))):
            return Raw(np.asarray(ImageOps.exif_transpose(image)), True)
        return from_pillow(image)


def _has_infrared(path: Path) -> bool:
    """Whether a PNG or a JPEG 2000 holds a fourth band in the place of its alpha."""
    with reading(path) as file:
        return (image := open_image(file)).mode == "RGBA" and _is_translucent(image)


def _is_translucent(image: Image.Image) -> bool:
    """Whether most pixels are neither clear nor opaque, as no cut-out's are."""
    return 2 * sum(image.getchannel("A").histogram()[1:-1]) > image.width * image.height


def _decoded(file: BinaryIO, count: int | None) -> Raw:
    import imagecodecs  # Pillow keeps 8 bits of a PNG's or a JPEG 2000's colours.

    file.seek(0)
    content = file.read()
    decode = imagecodecs.png_decode if content.startswith(PNG) else imagecodecs.jpeg2k_decode
    samples = (values := np.atleast_3d(decode(content))).shape[2]
    return Raw(without_alpha(values, [samples - 1] * (samples in (2, 4)), count), samples > 2)


def from_pillow(image: Image.Image) -> Raw:
    if image.mode.startswith(("I", "F")) or image.mode == "L":
        return Raw(np.asarray(ImageOps.exif_transpose(image))[..., None])
    return Raw(np.asarray(as_shown(image)), True)


def picked(values: np.ndarray, bands: Bands) -> np.ndarray:
    """The picked bands as floats, with NaN for every missing value."""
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


def numbers_in(values: np.ndarray) -> Numbers:
    if values.dtype == np.uint8:
        return "bytes"
    return "floats" if values.dtype.kind == "f" else "integers"


def check_scale(values: np.ndarray, bands: Bands) -> None:
    """Refuse a file of other numbers than the run's, if it would come out black or white."""
    kind, top = numbers_in(values), max(high for _, high in bands.ranges or ())
    if bands.numbers in (None, kind) or np.isnan(values).any():  # Missing values make floats.
        return
    sample = picked(values[:: 1 + len(values) // 64, :: 1 + values.shape[1] // 64], bands)
    if not len(known := sample[sample > 0]):
        return
    is_dark = (
        top > 4 * WHITE if kind == "bytes" else kind == "floats" and known.max() <= 1 < top / 4
    )
    if is_dark or np.median(known) > 2 * top > 0:
        raise InputError(
            f"Its {kind} reach {known.max():g}, and the run's {bands.numbers} {top:g}. "
            "Save it on their scale."
        )


def _depth(file: BinaryIO) -> int:
    """The bits of a PNG's or a JPEG 2000's values, from its header. 0 for any other file."""
    file.seek(0)
    start = file.read(256)
    file.seek(0)
    if start.startswith(PNG):
        return start[24]
    _, found, header = start.partition(b"ihdr")
    return 1 + header[10] % 128 if found and start.startswith(JPEG_2000) else 0

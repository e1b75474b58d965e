"""Refuses an image that a run would see wrongly: black, white, or without some of its bands."""

import numpy as np
from PIL import Image

from guess_solo.config.data import FileChecks
from guess_solo.data import tiff
from guess_solo.data.bands import from_pillow, is_deep, is_picture
from guess_solo.data.sources.base import Source
from guess_solo.errors import InputError

PLAIN_SUFFIXES = (".jpg", ".jpeg")
LOW_CONTRAST = 64
"""In levels of 255. Fourteen bits that are taken for sixteen span one fewer."""
CLIPPED_SHARE = 0.1
OTHER_RUN = (
    "and this run takes ordinary pictures. Convert it, or give such files a run of their own"
)


def check_picture(source: Source, row: int, picture: Image.Image, checks: FileChecks) -> None:
    """Refuse what is no ordinary picture. `depth` checks the values, and `all` the bands too."""
    path = source._file(row)
    suffix = path.suffix.lower() if path else ""
    if checks == "none" or suffix in PLAIN_SUFFIXES:
        return
    # Any other format is only read again if it has come out flat.
    if suffix not in tiff.SUFFIXES and _has_contrast(picture):
        return
    if path:
        has_more = checks == "all" and not is_picture(path)
        values = source._raw(row).values if not has_more and is_deep(path) else None
    else:
        has_more, image = False, source.image(row)
        values = from_pillow(image).values if isinstance(image, Image.Image) else None
    with source._naming(row):
        if has_more:
            raise InputError(f"it has more bands or depths than a picture, {OTHER_RUN}")
        if values is not None and values.dtype not in (np.uint8, bool):
            _check_values(values)


def _has_contrast(picture: Image.Image) -> bool:
    return np.ptp(np.asarray(picture.resize((16, 16), Image.Resampling.NEAREST))) >= LOW_CONTRAST


def _check_values(values: np.ndarray) -> None:
    """Refuse values that a viewer would clip or show as dark. It expects 16 bits, or 0 to 1."""
    white = 1 if values.dtype.kind == "f" else 65535
    known = values[np.isfinite(values)]
    if not known.any():
        return
    is_clipped = np.mean(abs(known / white - 0.5) > 0.55) > CLIPPED_SHARE
    is_dark = white > 1 and np.quantile(known, 0.999) < white / 4
    if is_clipped or is_dark:
        raise InputError(
            f"its values span {known.min():g} to {known.max():g} where 0 to {white} is expected, "
            f"{OTHER_RUN}"
        )

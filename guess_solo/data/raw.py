"""An image's values as they are stored, and which of them are missing."""

from typing import NamedTuple

import numpy as np

OPAQUE = (255, 65535)


class Raw(NamedTuple):
    values: np.ndarray
    """H x W x bands, with NaN where there is none."""
    is_rgb: bool = False
    """Whether the first three bands are said to be red, green and blue."""
    stack_axes: str = ""
    """If the bands are planes and no channels: their axes in tifffile's letters, such as Z."""


def without_alpha(values: np.ndarray, alphas: list[int], count: int | None) -> np.ndarray:
    """Drop the bands that are marked as alpha, if they are transparency, and what they hide.

    tifffile and GDAL mark any fourth band so, near infrared too. The `count` of bands that is
    expected decides, or else the values.
    """
    if not alphas or values.shape[2] == count:
        return values
    if values.shape[2] - len(alphas) != count and not _is_transparency(values, alphas[0]):
        return values
    kept, is_hidden = np.delete(values, alphas, axis=2), values[..., alphas[:1]] == 0
    return marked_missing(kept, is_hidden) if is_hidden.any() else kept


def marked_missing(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    return np.where(is_missing, np.nan, values.astype(np.result_type(values, np.float32)))


def _is_transparency(values: np.ndarray, band: int) -> bool:
    """Whether most of what it leaves visible is fully opaque, or else it hides a blank."""
    if not len(seen := values[..., band][values[..., band] > 0]):
        return bool((values == values[0, 0]).all())
    full = (*OPAQUE, 1) if values.dtype.kind == "f" else OPAQUE
    return seen.max() in full and 2 * (seen == seen.max()).sum() >= len(seen)

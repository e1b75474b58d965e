"""The random numbers of views. They come from each image's seed alone, and are drawn on the host.

So views do not depend on how a batch is spread over ranks, and no choice waits for the device.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from guess_solo.config.views import View

# What solo-learn and torchvision fix.
ASPECT_RATIOS = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 10

WIDTHS = (CROP_ATTEMPTS, CROP_ATTEMPTS, 2, 4, 1, 4, 1, 1, 1, 1, 1, 1)
"""How many numbers each field of `ViewRandoms` takes."""
PER_VIEW = sum(WIDTHS)


def seeded_uniform(seeds: np.ndarray, count: int) -> np.ndarray:
    """For each seed, `count` numbers from 0 to 1, by SplitMix64 (Steele, Lea and Flood 2014)."""
    states = (seeds.astype(np.uint64)[:, None] << 32) + np.arange(count, dtype=np.uint64)
    states *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        states ^= states >> shift
        states *= np.uint64(factor)
    return (states >> 40).astype(np.int32) * 2.0**-24


class ViewRandoms(NamedTuple):
    """The random numbers of views, with a row for each. Stored runs depend on their order."""

    areas: np.ndarray
    ratios: np.ndarray
    corner: np.ndarray
    amounts: np.ndarray
    """The changes of brightness, contrast, saturation and hue."""
    jitter: np.ndarray
    order: np.ndarray
    grey: np.ndarray
    blur: np.ndarray
    sigma: np.ndarray
    solarise: np.ndarray
    equalise: np.ndarray
    flip: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray) -> Self:
        parts = np.hsplit(numbers, np.cumsum(WIDTHS[:-1]))
        return cls(*(part[:, 0] if part.shape[1] == 1 else part for part in parts))


def between(low: float | np.ndarray, high: float | np.ndarray, randoms: np.ndarray) -> np.ndarray:
    return low + (high - low) * randoms


def crop_boxes(
    randoms: ViewRandoms, view: View, height: int, width: int, is_whole: bool = False
) -> np.ndarray:
    """Top, left, height and width, distributed as torchvision's `RandomResizedCrop` draws them.

    With `is_whole`, they are drawn as on the image squeezed to a square, so they reach its ends.
    """
    crop, whole = view.rrc, np.array([height, width])
    # If no attempt fits, the largest central box of an allowed ratio. Without cropping, a square.
    central = np.minimum(whole, np.round(whole[::-1] * (ASPECT_RATIOS[1] if crop.enabled else 1)))
    if is_whole or not (crop.enabled or isinstance(view.crop_size, int)):
        central = whole
    boxes = np.tile([*(whole - central) // 2, *central], (len(randoms.areas), 1))
    if crop.enabled:
        area = height * width * between(crop.crop_min_scale, crop.crop_max_scale, randoms.areas)
        low, high = map(math.log, ASPECT_RATIOS)
        ratio = np.exp(between(low, high, randoms.ratios)) * (width / height if is_whole else 1)
        heights, widths = np.sqrt(area / ratio).round(), np.sqrt(area * ratio).round()
        fits = (heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)
        first = np.arange(len(fits)), fits.argmax(axis=1)
        found = np.stack([heights[first], widths[first]], axis=1)
        corner = np.floor(randoms.corner * (whole - found + 1))
        boxes = np.where(fits[first][:, None], np.hstack([corner, found]), boxes)
    return boxes.astype(np.int64)

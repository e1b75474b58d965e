"""95% intervals for an accuracy, and for the difference of two on the same images."""

import math
from typing import NamedTuple

import numpy as np

Z = 1.959964
FOLD_DEPENDENCE = 1.5
"""Folds share their training images, which raises the variance by up to this factor."""

Weights = np.ndarray | float
"""A weight for each image, with a mean of 1."""


class Estimate(NamedTuple):
    """A value and its 95% interval, in percent."""

    value: float
    low: float
    high: float


def accuracy(
    is_right: np.ndarray, series: np.ndarray, dependence: float = 1, weights: Weights = 1
) -> Estimate:
    """Wilson's interval. Images of one of the `series` count for less, as far as they agree."""
    share, count = np.mean(weights * is_right), _independent(is_right, series, weights) / dependence
    share = min(share, 1)
    middle = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * math.sqrt(share * (1 - share) / count + (Z / 2 / count) ** 2) / (1 + Z**2 / count)
    return _percent(share, middle - reach, middle + reach, floor=0)


def with_all_labels(estimate: Estimate, left_out: float) -> Estimate:
    """Raise the upper end, since each fold's classifier lacks the share `left_out` of labels."""
    gain = left_out * estimate.value * (1 - estimate.value / 100)
    return estimate._replace(high=min(100, estimate.high + float(gain)))


def difference(
    first: np.ndarray,
    second: np.ndarray,
    series: np.ndarray,
    dependence: float = 1,
    weights: Weights = 1,
) -> Estimate:
    """Bonett and Price's (2012) interval. `first` and `second` say what each got right."""
    gains = first.astype(float) - second
    count = _independent(gains, series, weights) / dependence
    won, lost = ((count * np.mean(weights * (gains == sign)) + 1) / (count + 2) for sign in (1, -1))
    reach = Z * math.sqrt((won + lost - (won - lost) ** 2) / (count + 2))
    return _percent(np.mean(weights * gains), won - lost - reach, won - lost + reach, floor=-1)


def _independent(values: np.ndarray, series: np.ndarray, weights: Weights) -> float:
    """How many independent images would give a mean that varies as much.

    A sample may hold no series that is wrong as a whole just by luck, so one is imagined.
    """
    numbers = np.unique(series, return_inverse=True)[1]
    errors = weights * (deviations := values - np.mean(weights * values))
    length = (np.bincount(numbers) ** 2).sum() / len(values)
    alone = (errors**2).sum() + length
    together = (np.bincount(numbers, errors) ** 2).sum() + length**2
    # Unequal weights cost what Kish's formula says, and more if the heavy images vary most.
    seen = ((errors**2).sum() + 1) / ((errors * deviations).sum() + 1)
    count = len(values) / max(np.mean(np.square(weights)), seen)
    return count * alone / max(alone, together)


def _percent(value: float, low: float, high: float, floor: float) -> Estimate:
    bounds = max(floor, min(low, value)), min(1, max(high, value))
    return Estimate(*(100 * float(number) for number in (value, *bounds)))

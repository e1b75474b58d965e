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
    """The share of N images that `is_right`, with a Wilson interval.

    Images that share a number in `series` count for less, as far as they agree. `dependence`
    multiplies the variance.
    """
    share = min(np.mean(weights * is_right), 1)
    count = _effective_sample_size(is_right, series, weights) / dependence
    denominator = 1 + Z**2 / count
    centre = (share + Z**2 / (2 * count)) / denominator
    margin = Z * math.sqrt(share * (1 - share) / count + (Z / 2 / count) ** 2) / denominator
    return _percent(share, centre - margin, centre + margin, floor=0)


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
    """The paired difference of two accuracies, with Bonett and Price's (2012) interval.

    `first` and `second` say which images each got right. The rest is as for `accuracy`.
    """
    gains = first.astype(float) - second
    count = _effective_sample_size(gains, series, weights) / dependence
    won = (count * np.mean(weights * (gains == 1)) + 1) / (count + 2)
    lost = (count * np.mean(weights * (gains == -1)) + 1) / (count + 2)
    margin = Z * math.sqrt((won + lost - (won - lost) ** 2) / (count + 2))
    return _percent(np.mean(weights * gains), won - lost - margin, won - lost + margin, floor=-1)


def _effective_sample_size(values: np.ndarray, series: np.ndarray, weights: Weights) -> float:
    """How many independent images would give a mean that varies as much.

    The series are the clusters of a cluster-robust variance. A sample may hold no series that is
    wrong as a whole just by luck, so one of typical length is added.
    """
    clusters = np.unique(series, return_inverse=True)[1]
    deviations = values - np.mean(weights * values)
    errors = weights * deviations
    typical_length = (np.bincount(clusters) ** 2).sum() / len(values)
    independent_variance = (errors**2).sum() + typical_length
    clustered_variance = (np.bincount(clusters, errors) ** 2).sum() + typical_length**2
    # Unequal weights cost what Kish's formula says, and more if the heavy images vary most.
    kish_effect = np.mean(np.square(weights))
    observed_effect = ((errors**2).sum() + 1) / ((errors * deviations).sum() + 1)
    count = len(values) / max(kish_effect, observed_effect)
    return count * independent_variance / max(independent_variance, clustered_variance)


def _percent(value: float, low: float, high: float, floor: float) -> Estimate:
    """In percent, with an interval that holds the value and stays between `floor` and 1."""
    low = max(floor, min(low, value))
    high = min(1, max(high, value))
    return Estimate(100 * float(value), 100 * float(low), 100 * float(high))

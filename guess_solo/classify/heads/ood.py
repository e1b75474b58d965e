"""Out-of-distribution detection by kNN distance to the images that a run knows."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.sequential import mean_interval

NEIGHBOURS = 3
FALSE_ALARMS = 0.015
"""The share of the known images that would be unfamiliar to the others."""
NEIGHBOURHOOD, SERIES_RADIUS = 20, 0.7
"""A neighbour is of an image's own series within this share of its neighbourhood's radius."""
DRIFT_SHARE = 0.1
"""Images have drifted once this share of them is surely unfamiliar, beyond the false alarms."""
USUAL_SHARE, DOUBT = 0.05, 0.02
"""The most unfamiliar images that a source gives, and the chance of doubting it all the same."""


class OODDetector(NamedTuple):
    known: Tensor
    """N x D features of images that the run knows."""
    limit: float
    """The distance from them beyond which an image is unfamiliar."""

    @classmethod
    def fit(cls, features: Tensor) -> Self:
        """Set the limit at a conformal quantile of the known images' leave-one-out kNN distances.

        Neighbours of an image's own series do not count, since a new image would have none.
        """
        known = features.unique(dim=0)
        count = min(len(known), NEIGHBOURHOOD, max(NEIGHBOURS + 1, len(known) // 10))
        if count < 2:
            return cls(known, 1e-6)
        nearest = _distances(known, known).topk(count, largest=False).values[:, 1:]
        radius = nearest[:, -1:]
        nearest = torch.where(nearest < SERIES_RADIUS * radius, radius, nearest)
        knn_distances = nearest.sort().values[:, :NEIGHBOURS].mean(dim=1)
        rank = min(math.ceil((1 - FALSE_ALARMS) * (len(known) + 1)), len(known))
        limit = float(knn_distances.sort().values[rank - 1])
        return cls(known, max(1e-6, limit))

    def ood_score(self, features: Tensor) -> Tensor:
        """Each row's kNN distance, as a multiple of the `limit`. Above 1 it is unfamiliar."""
        count = min(NEIGHBOURS, len(self.known))
        nearest = _distances(features, self.known).topk(count, largest=False).values
        return nearest.mean(dim=1) / self.limit


def has_drifted(is_unfamiliar: np.ndarray, detector: OODDetector | None) -> bool:
    """Whether surely more images are unfamiliar than the detector's false alarms explain."""
    false_alarms = max(FALSE_ALARMS, 2 / len(detector.known)) if detector else 0
    limit = DRIFT_SHARE + false_alarms
    if is_unfamiliar.sum() <= limit * len(is_unfamiliar):
        return False
    return mean_interval(is_unfamiliar)[0] > limit


def may_have_drifted(is_unfamiliar: np.ndarray) -> bool:
    """Whether more images are unfamiliar than is likely. Here even a few can show it."""
    count = int(is_unfamiliar.sum())
    if count <= USUAL_SHARE * len(is_unfamiliar):
        return False
    from scipy.stats import binom

    return bool(binom.sf(count - 1, len(is_unfamiliar), USUAL_SHARE) < DOUBT)


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """The Euclidean distances between two sets of rows, in operations that ONNX has."""
    centre = second.mean(dim=0)
    first, second = first - centre, second - centre
    squares = first.square().sum(dim=1, keepdim=True) + second.square().sum(dim=1)
    return (squares - 2 * first @ second.T).relu().sqrt()

"""Whether an image is like those that a run knows."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.sequential import mean_interval

NEIGHBOURS = 3
FALSE_ALARMS = 0.015
"""The share of the known images that would be unfamiliar to the others."""
SURROUNDINGS, SERIES = 20, 0.7
"""A neighbour is of an image's own series within this share of the distance to its twentieth."""
DRIFTED = 0.1
"""Images have drifted once this share of them is surely unfamiliar, beyond the false alarms."""


class OODDetector(NamedTuple):
    known: Tensor
    """N x D features of images that the run knows."""
    limit: float
    """The distance from them beyond which an image is unfamiliar."""

    @classmethod
    def fit(cls, features: Tensor) -> Self:
        """Set the limit by the known images' distances to each other.

        Neighbours of an image's own series do not count, since a new image would have none.
        """
        known = features.unique(dim=0)
        count = min(len(known), SURROUNDINGS, max(NEIGHBOURS + 1, len(known) // 10))
        if count < 2:
            return cls(known, 1e-6)
        others = _distances(known, known).topk(count, largest=False).values[:, 1:]
        others = torch.where(others < SERIES * others[:, -1:], others[:, -1:], others)
        usual = others.sort().values[:, :NEIGHBOURS].mean(dim=1).sort().values
        rank = math.ceil((1 - FALSE_ALARMS) * (len(known) + 1))
        return cls(known, max(1e-6, float(usual[min(rank, len(known)) - 1])))

    def strangeness(self, features: Tensor) -> Tensor:
        """Each row's mean distance to the nearest known ones. Above 1 it is unfamiliar."""
        count = min(NEIGHBOURS, len(self.known))
        nearest = _distances(features, self.known).topk(count, largest=False).values
        return nearest.mean(dim=1) / self.limit


def has_drifted(is_unfamiliar: np.ndarray, familiar: OODDetector | None) -> bool:
    usual = max(FALSE_ALARMS, 2 / len(familiar.known)) if familiar else 0
    return mean_interval(is_unfamiliar)[0] > DRIFTED + usual


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """The Euclidean distances between two sets of rows, in operations that ONNX has."""
    first, second = (rows - second.mean(dim=0) for rows in (first, second))
    squares = first.square().sum(dim=1, keepdim=True) + second.square().sum(dim=1)
    return (squares - 2 * first @ second.T).relu().sqrt()

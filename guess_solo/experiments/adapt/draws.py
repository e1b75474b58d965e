"""Logistic regression on a few labels a class, and the choice of a baseline's settings."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.heads.head import Head

LABELS = {"1": 1, "5": 5, "20": 20, "all": None}
"""At most so many a class."""
DRAWS = 5


class Features(NamedTuple):
    """N x D, with the N labels."""

    vectors: Tensor
    labels: Tensor


class Regression(NamedTuple):
    """By default, the classifier that the run predicts with."""

    cost: float = Head.cost
    unit_length: bool = False

    def accuracy(self, known: Features, queries: Features, count: int | None, draw: int) -> float:
        """In percent, from one draw of `count` labels a class. All networks get the same draws."""
        labels, rng = known.labels.numpy(), np.random.default_rng(draw)
        rows = np.concatenate(
            [rng.permutation(np.flatnonzero(labels == k))[:count] for k in np.unique(labels)]
        )
        shots, asked = known.vectors[rows], queries.vectors
        if self.unit_length:
            shots, asked = (F.normalize(x - known.vectors.mean(dim=0)) for x in (shots, asked))
        head = Head("logistic", cost=self.cost).fit(
            shots[None], known.labels[rows], labels.max() + 1
        )
        is_right = head.predict(asked[None]) == queries.labels
        return 100 * float(is_right.float().mean())

    def on_test(self, train: Features, test: Features, count: int | None) -> list[float]:
        return [self.accuracy(train, test, count, draw) for draw in range(DRAWS if count else 1)]

    def on_folds(self, train: Features, folds: np.ndarray, count: int | None) -> float:
        """Within the training images. With many labels, two folds are enough."""
        chosen = np.unique(folds[folds >= 0])[: None if count and count <= 5 else 2]
        parts = ((_rows(train, folds != k), _rows(train, folds == k), int(k)) for k in chosen)
        scores = [self.accuracy(known, asked, count, k) for known, asked, k in parts]
        return sum(scores) / max(1, len(scores))


CANDIDATES = [Regression(cost, unit) for cost in (10, 100, 1000) for unit in (False, True)]


def _rows(features: Features, chosen: np.ndarray) -> Features:
    mask: Tensor = torch.from_numpy(chosen)
    return Features(features.vectors[mask], features.labels[mask])

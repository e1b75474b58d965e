"""Logistic regression that keeps the features' relative sizes, which suits few labels."""

import itertools
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from guess_solo.config.schema import Evaluation
from guess_solo.evaluation.features import Features
from guess_solo.evaluation.linear import Probes, fit_probes
from guess_solo.evaluation.spreading import is_worth_spreading, spread_labels

COST, SPREAD_COST = 100, 30
"""scikit-learn's C, for centred features whose RMS length is 1."""
ABSENT = -100.0
"""The logit of a class without a labelled image."""

Pools = Sequence[Tensor | None]
"""For each block, its features of unlabelled images, if it has kept any."""


def fit_classifier(
    train: Features, num_classes: int, settings: Evaluation, pools: Pools = ()
) -> Probes:
    """The one that `evaluation.classifier` names, for blocks x N x D features."""
    if settings.classifier == "probe":
        return fit_probes(train, num_classes, settings.probe_epochs)
    return fit_logistic(train, num_classes, pools=pools)


def fit_logistic(
    train: Features, num_classes: int, cost: float = COST, pools: Pools = ()
) -> Probes:
    blocks = []
    for vectors, pool in itertools.zip_longest(train.vectors.cpu(), pools):
        known = Features(vectors, train.labels.cpu())
        if pool is not None and is_worth_spreading(known, pool):
            blocks.append(_fit(*spread_labels(known, pool), num_classes, SPREAD_COST))
        else:
            blocks.append(_fit(*known, num_classes, cost))
    return Probes(
        *(torch.stack(part).to(train.vectors.device) for part in zip(*blocks, strict=True))
    )


def _fit(features: Tensor, labels: Tensor, num_classes: int, cost: float) -> tuple[Tensor, ...]:
    from sklearn.linear_model import LogisticRegression  # Predicting need not wait for it.

    mean = features.mean(dim=0, keepdim=True)
    length = (features - mean).square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    weight, bias = torch.zeros(num_classes, mean.shape[1]), torch.full((num_classes, 1), ABSENT)
    present = labels.unique()
    bias[present] = 0
    if len(present) > 1:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # One label each.
            model = LogisticRegression(C=cost, max_iter=1000).fit(
                (features - mean) / length, labels
            )
        rows = present[-len(model.coef_) :]  # Of two classes, it scores the second alone.
        weight[rows] = torch.from_numpy(model.coef_).float()
        bias[rows] = torch.from_numpy(model.intercept_).float()[:, None]
    return mean, length.expand_as(mean), weight, bias

"""Logistic regression that keeps the features' relative sizes, which suits few labels."""

import warnings

import torch
from torch import Tensor

from guess_solo.config.schema import Evaluation
from guess_solo.evaluation.features import Features
from guess_solo.evaluation.linear import Probes, fit_probes

COST = 100
"""scikit-learn's C, for centred features whose RMS length is 1."""
ABSENT = -100.0
"""The logit of a class without a labelled image."""


def fit_classifier(train: Features, num_classes: int, settings: Evaluation) -> Probes:
    """The one that `evaluation.classifier` names, for blocks x N x D features."""
    if settings.classifier == "probe":
        return fit_probes(train, num_classes, settings.probe_epochs)
    return fit_logistic(train, num_classes)


def fit_logistic(train: Features, num_classes: int, cost: float = COST) -> Probes:
    labels = train.labels.cpu()
    blocks = [_fit(vectors, labels, num_classes, cost) for vectors in train.vectors.cpu()]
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

"""The classifier behind `predict`, `review`, the verdict, the report and the export."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from guess_solo.config.schema import HeadKind
from guess_solo.evaluation.protocols import Linear, fit_probes
from guess_solo.evaluation.vote import majority_vote, mean_probabilities

MAX_LOGISTIC = 20_000
"""Labels. Beyond that, `auto` fits in batches and on the device, as the papers' probe does."""
ABSENT = -100.0
"""The logit of a class without a labelled image."""


@dataclass(frozen=True)
class Head:
    """A linear classifier for each block, and their vote. Features are blocks x N x D."""

    kind: HeadKind = "auto"
    probe_epochs: int = 500
    device: torch.device | str = "cpu"
    cost: float = 100
    """scikit-learn's C, for centred features whose RMS length is 1."""
    fitted: Linear | None = None

    @property
    def setting(self) -> str:
        """Heads with the same setting give the same fit."""
        return f"probe {self.probe_epochs}" if self.kind == "probe" else self.kind

    def is_probe(self, labels: int) -> bool:
        return self.kind == "probe" or (self.kind == "auto" and labels > MAX_LOGISTIC)

    def fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Self:
        """A copy of this head that is fitted to the N `labels`, which count from 0."""
        if self.is_probe(len(labels)):
            fitted = fit_probes(features.to(self.device), labels, num_classes, self.probe_epochs)
            return replace(self, fitted=Linear(*(tensor.cpu() for tensor in fitted)))
        blocks = [_logistic(block, labels, num_classes, self.cost) for block in features]
        return replace(self, fitted=Linear(*map(torch.stack, zip(*blocks, strict=True))))

    def logits(self, features: Tensor) -> Tensor:
        """Blocks x N x classes."""
        assert self.fitted, "Call fit first."
        return self.fitted(features)

    def predict_proba(self, features: Tensor) -> Tensor:
        """N x classes: the mean of the blocks' probabilities."""
        return mean_probabilities(self.logits(features))

    def predict(self, features: Tensor) -> Tensor:
        """The N classes that the blocks elect."""
        return majority_vote(self.logits(features))


def _logistic(features: Tensor, labels: Tensor, num_classes: int, cost: float) -> Linear:
    """One block's regression. It keeps the features' relative sizes, which suits few labels."""
    from sklearn.linear_model import LogisticRegression  # Predicting need not wait for it.

    mean = features.mean(dim=0, keepdim=True)
    length = (features - mean).square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    weight, bias = torch.zeros(num_classes, mean.shape[1]), torch.full((num_classes, 1), ABSENT)
    present = labels.unique()
    bias[present] = 0
    if len(present) > 1:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # One label each.
            model = LogisticRegression(C=cost, max_iter=1000)
            model.fit((features - mean) / length, labels)
        rows = present[-len(model.coef_) :]  # Of two classes, it scores the second alone.
        weight[rows] = torch.from_numpy(model.coef_).float()
        bias[rows] = torch.from_numpy(model.intercept_).float()[:, None]
    return Linear(mean, length.expand_as(mean), weight, bias)

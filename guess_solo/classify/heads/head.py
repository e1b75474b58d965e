"""The classifier behind `predict`, `review`, the verdict, the report and the export."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from guess_solo.classify.heads.ridge import fit_ridge
from guess_solo.config.schema import HeadKind
from guess_solo.evaluation import vote
from guess_solo.evaluation.protocols import Linear, fit_probes

MAX_LOGISTIC = 20_000
"""With more labels than this, `auto` fits in batches on the device, as the papers' probe does."""
ABSENT = -100.0
"""The logit of a class without a labelled image."""


class Answers(NamedTuple):
    """What the blocks make of N images."""

    chosen: Tensor
    """N x classes truth values, of which each image has at least one."""
    by_block: Tensor
    """Blocks x N x classes: what each block would choose by itself."""
    probabilities: Tensor
    entropy: Tensor
    belief: Tensor
    """The probability that the blocks give the whole of each chosen answer."""

    @classmethod
    def of(
        cls,
        logits: Tensor,
        is_multilabel: bool,
        elect: Callable[[Tensor], Tensor] = vote.majority_vote,
    ) -> Self:
        """Decide from blocks x N x classes logits. With several labels, take each likely class."""
        if not is_multilabel:
            classes, probabilities = torch.arange(logits.shape[2]), vote.mean_probabilities(logits)
            own = logits.argmax(dim=2)
            chosen = elect(logits) if len(logits) > 1 else own[0]
            chosen, own = (picked[..., None] == classes for picked in (chosen, own))
            belief = (probabilities * chosen).sum(dim=1)
            return cls(chosen, own, probabilities, vote.entropy(probabilities), belief)
        probabilities = (each := logits.sigmoid()).mean(dim=0)
        doubt = vote.entropy(probabilities) + vote.entropy(1 - probabilities)
        chosen = _likely(probabilities)
        belief = torch.where(chosen, probabilities, 1 - probabilities).prod(dim=1)
        return cls(chosen, _likely(each), probabilities, doubt, belief)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The answers of all `parts` in turn."""
        columns = zip(cls._fields, zip(*parts, strict=True), strict=True)
        return cls(*(torch.cat(values, int(name == "by_block")) for name, values in columns))

    @property
    def agreement(self) -> Tensor:
        """The share of the blocks whose own answer is the chosen one."""
        gaps = self.by_block.float() - self.chosen.float()  # OpenCV compares no truth values.
        return (gaps.abs().sum(dim=2) == 0).float().mean(dim=0)


def _likely(probabilities: Tensor) -> Tensor:
    best = probabilities.argmax(dim=-1, keepdim=True) == torch.arange(probabilities.shape[-1])
    return best | (probabilities > 0.5)


@dataclass(frozen=True)
class Head:
    """A linear classifier for each block, and their vote. Features are blocks x N x D.

    All classes weigh the same, however many labels they have. Only the papers' `probe` differs.
    """

    kind: HeadKind = "auto"
    probe_epochs: int = 500
    device: torch.device | str = "cpu"
    groups: tuple[int, ...] = ()
    """The widths of the features' groups, if they have any."""
    is_multilabel: bool = False
    cost: float = 100
    """scikit-learn's C, for centred features whose RMS length is 1."""
    fitted: Linear | None = None

    @property
    def setting(self) -> str:
        """A name that two heads share if they give the same fit."""
        return f"probe {self.probe_epochs}" if self.kind == "probe" else self.kind

    def kind_for(self, labels: int) -> HeadKind:
        """The kind of fit that this many labelled images get."""
        if self.is_multilabel or (self.kind == "auto" and self.groups):
            return "ridge"
        if self.kind == "auto":
            return "probe" if labels > MAX_LOGISTIC else "logistic"
        return self.kind

    def fit(self, features: Tensor, targets: Tensor) -> Self:
        """A copy of this head that is fitted to `targets`, which are N x classes truth values."""
        kind, labels, counts = self.kind_for(len(targets)), targets.byte().argmax(1), targets.sum(0)
        if kind == "probe":
            weights = counts.float().mean() / counts.clamp(min=1) if self.kind == "auto" else None
            on_device = features.to(self.device)
            probes = fit_probes(on_device, labels, len(counts), self.probe_epochs, weights)
            return replace(self, fitted=Linear(*(tensor.cpu() for tensor in probes)))

        def block(rows: Tensor) -> Linear:
            if kind == "ridge":
                fitted = fit_ridge(rows, targets[:, counts > 0], self.groups, self.is_multilabel)
            else:
                fitted = _logistic(rows, labels, self.cost)
            weight = torch.zeros(len(counts), rows.shape[1])
            bias = torch.full((len(counts), 1), ABSENT)
            weight[counts > 0], bias[counts > 0] = fitted.weight, fitted.bias
            return fitted._replace(weight=weight, bias=bias)

        blocks = zip(*map(block, features), strict=True)
        return replace(self, fitted=Linear(*map(torch.stack, blocks)))

    def logits(self, features: Tensor) -> Tensor:
        """Blocks x N x classes scores, from blocks x N x D features."""
        assert self.fitted, "Call fit first."
        return self.fitted(features)

    def answers(self, features: Tensor) -> Answers:
        return Answers.of(self.logits(features), self.is_multilabel)

    def predict_proba(self, features: Tensor) -> Tensor:
        """N x classes: the mean of the blocks' probabilities."""
        return self.answers(features).probabilities

    def predict(self, features: Tensor) -> Tensor:
        """N x classes: whether the blocks elect the class."""
        return self.answers(features).chosen


def _logistic(features: Tensor, labels: Tensor, cost: float) -> Linear:
    """Fit the classes that occur. Features keep their relative sizes, which suits few labels."""
    from sklearn.linear_model import LogisticRegression  # Predicting need not wait for it.

    mean, count = features.mean(dim=0, keepdim=True), len(labels.unique())
    length = (features - mean).square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    weight, bias = torch.zeros(count, mean.shape[1]), torch.zeros(count, 1)
    if count > 1:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # One label each.
            model = LogisticRegression(C=cost, class_weight="balanced", max_iter=1000)
            model.fit((features - mean) / length, labels)
        rows = slice(-len(model.coef_), None)  # Of two classes, it scores the second alone.
        weight[rows] = torch.from_numpy(model.coef_).float()
        bias[rows] = torch.from_numpy(model.intercept_).float()[:, None]
    return Linear(mean, length.expand_as(mean), weight, bias)

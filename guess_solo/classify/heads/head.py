"""The classifier behind `predict`, `review`, the verdict, the report and the export."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from guess_solo.classify.heads.ridge import RidgeFit, fit_ridge
from guess_solo.config.schema import HeadKind
from guess_solo.evaluation import vote
from guess_solo.evaluation.protocols import Linear, fit_probes

MAX_LOGISTIC = 20_000
"""With more labels than this, `auto` fits in batches on the device, as the papers' probe does."""
ROWS_AT_ONCE = 256
"""A standardised copy of so many features stays in the cache."""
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
    """The uncalibrated probability of each chosen answer as a whole."""

    @classmethod
    def of(
        cls,
        logits: Tensor,
        is_multilabel: bool,
        elect: Callable[[Tensor], Tensor] = vote.majority_vote,
    ) -> Self:
        """Decide from blocks x N x classes `logits`.

        With one label an image, `elect` turns several blocks' logits into N class numbers. With
        several labels, each class whose mean probability is above a half is chosen.
        """
        if is_multilabel:
            block_probabilities = logits.sigmoid()
            probabilities = block_probabilities.mean(dim=0)
            entropy = vote.entropy(probabilities) + vote.entropy(1 - probabilities)
            chosen = _multilabel_choice(probabilities)
            belief = torch.where(chosen, probabilities, 1 - probabilities).prod(dim=1)
            by_block = _multilabel_choice(block_probabilities)
        else:
            classes = torch.arange(logits.shape[2])
            probabilities = vote.mean_probabilities(logits)
            block_winners = logits.argmax(dim=2)
            winners = elect(logits) if len(logits) > 1 else block_winners[0]
            chosen = winners[..., None] == classes
            by_block = block_winners[..., None] == classes
            belief = (probabilities * chosen).sum(dim=1)
            entropy = vote.entropy(probabilities)
        return cls(chosen, by_block, probabilities, entropy, belief)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the answers for several batches of images."""
        return cls(
            chosen=torch.cat([part.chosen for part in parts]),
            by_block=torch.cat([part.by_block for part in parts], dim=1),
            probabilities=torch.cat([part.probabilities for part in parts]),
            entropy=torch.cat([part.entropy for part in parts]),
            belief=torch.cat([part.belief for part in parts]),
        )

    @property
    def agreement(self) -> Tensor:
        """The share of the blocks whose own answer is the chosen one."""
        gaps = self.by_block.float() - self.chosen.float()  # OpenCV compares no truth values.
        return (gaps.abs().sum(dim=2) == 0).float().mean(dim=0)


def _multilabel_choice(probabilities: Tensor) -> Tensor:
    """Each class above a half, and always the likeliest."""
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
    has_two_views: bool = False
    """Whether each row has an image's features as if it were new, and then those to learn from.

    A close-up is learnt where the user has clicked, but a new image has no click.
    """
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
        kind = self.kind_for(len(targets))
        if kind == "probe":
            return replace(self, fitted=self._fit_probes(self._views(features)[1], targets))
        blocks = [self._fit_block(kind, block, targets) for block in features]
        fitted = Linear(
            mean=torch.stack([block.mean for block in blocks]),
            deviation=torch.stack([block.deviation for block in blocks]),
            weight=torch.stack([block.weight for block in blocks]),
            bias=torch.stack([block.bias for block in blocks]),
        )
        return replace(self, fitted=fitted)

    def leave_one_out(self, features: Tensor, targets: Tensor) -> Tensor | None:
        """Each image's logits from a fit on all others, if one fit gives them in closed form."""
        if self.kind_for(len(targets)) != "ridge":
            return None
        logits = torch.full((len(features), *targets.shape), ABSENT)
        for block, own in enumerate(features):
            fit = self._fit_ridge(own, targets, leaves_all_out=True)
            logits[block][:, targets.any(dim=0)] = fit.left_out
        return logits

    def logits(self, features: Tensor) -> Tensor:
        """Blocks x N x classes scores, from blocks x N x D features."""
        assert self.fitted, "Call fit first."
        parts = self._views(features)[0].split(ROWS_AT_ONCE, dim=1)
        return torch.cat([self.fitted(part) for part in parts], dim=1)

    def answers(self, features: Tensor) -> Answers:
        return Answers.of(self.logits(features), self.is_multilabel)

    def predict_proba(self, features: Tensor) -> Tensor:
        """N x classes: the mean of the blocks' probabilities."""
        return self.answers(features).probabilities

    def predict(self, features: Tensor) -> Tensor:
        """N x classes: whether the blocks elect the class."""
        return self.answers(features).chosen

    def _views(self, features: Tensor) -> Sequence[Tensor]:
        """The features to answer by, and those to learn from."""
        return features.chunk(2, dim=-1) if self.has_two_views else (features, features)

    def _fit_ridge(
        self, features: Tensor, targets: Tensor, leaves_all_out: bool = False
    ) -> RidgeFit:
        present = targets[:, targets.any(dim=0)]
        new, learnt = self._views(features)
        when_new = new if self.has_two_views else None
        return fit_ridge(learnt, present, self.groups, self.is_multilabel, leaves_all_out, when_new)

    def _fit_probes(self, features: Tensor, targets: Tensor) -> Linear:
        labels = targets.byte().argmax(dim=1)
        counts = targets.sum(dim=0)
        weights = counts.float().mean() / counts.clamp(min=1) if self.kind == "auto" else None
        on_device = features.to(self.device)
        probes = fit_probes(on_device, labels, len(counts), self.probe_epochs, weights)
        return Linear(*(tensor.cpu() for tensor in probes))

    def _fit_block(self, kind: HeadKind, features: Tensor, targets: Tensor) -> Linear:
        """Fit one block's N x D features. A class without an image gets the logit `ABSENT`."""
        is_present = targets.any(dim=0)
        if kind == "ridge":
            fitted = self._fit_ridge(features, targets).linear
        else:
            fitted = _fit_logistic(
                self._views(features)[1], targets.byte().argmax(dim=1), self.cost
            )
        weight = torch.zeros(len(is_present), fitted.weight.shape[1])
        bias = torch.full((len(is_present), 1), ABSENT)
        weight[is_present] = fitted.weight
        bias[is_present] = fitted.bias
        return fitted._replace(weight=weight, bias=bias)


def _fit_logistic(features: Tensor, labels: Tensor, cost: float) -> Linear:
    """Fit the classes that occur. Features keep their relative sizes, which suits few labels."""
    from sklearn.linear_model import LogisticRegression  # Predicting need not wait for it.

    count = len(labels.unique())
    mean = features.mean(dim=0, keepdim=True)
    rms_length = (features - mean).square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    weight, bias = torch.zeros(count, mean.shape[1]), torch.zeros(count, 1)
    if count > 1:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # One label each.
            model = LogisticRegression(C=cost, class_weight="balanced", max_iter=1000)
            model.fit((features - mean) / rms_length, labels)
        rows = slice(-len(model.coef_), None)  # Of two classes, it scores the second alone.
        weight[rows] = torch.from_numpy(model.coef_).float()
        bias[rows] = torch.from_numpy(model.intercept_).float()[:, None]
    return Linear(mean, rms_length.expand_as(mean), weight, bias)

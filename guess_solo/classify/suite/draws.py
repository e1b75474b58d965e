"""Draws of a few labels, and the classifiers that are scored on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.classify.heads import measures
from guess_solo.classify.heads.folds import stratified_sample, training_rows
from guess_solo.classify.heads.head import Answers, Head


class Labelled(NamedTuple):
    """N x D features, with N x classes truth values."""

    vectors: Tensor
    targets: Tensor

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.vectors[rows], self.targets[rows])


@dataclass(frozen=True)
class Budget:
    """At most `count` labels a class or, if it `is_random`, as many in all from any class."""

    count: int | None
    is_random: bool = False

    def __str__(self) -> str:
        count = str(self.count or "all")
        return f"{count} at random" if self.is_random else count

    @property
    def draws(self) -> int:
        if self.count is None:
            return 1
        return 20 if self.count <= 5 else 10

    def draw(self, targets: Tensor, seed: int) -> np.ndarray:
        """The rows that get a label, which are the same for all networks."""
        if self.count and self.is_random:
            order = np.random.default_rng(seed).permutation(len(targets))
            return order[: self.count * targets.shape[1]]
        return np.unique(stratified_sample(targets.numpy(), lambda size: self.count or size, seed))


BUDGETS = [
    Budget(1),
    Budget(5),
    Budget(20),
    Budget(None),
    Budget(1, is_random=True),
    Budget(5, is_random=True),
    Budget(20, is_random=True),
]

Classify = Callable[[Labelled, Tensor], Answers]
"""Learns from some labelled features, and answers for others."""


def by_head(head: Head) -> Classify:
    return lambda known, asked: head.fit(known.vectors[None], known.targets).answers(asked[None])


@dataclass(frozen=True)
class Regression:
    """The baseline's class-weighted logistic regression. With several labels, one-vs-rest."""

    is_multilabel: bool
    cost: float = Head.cost
    unit_length: bool = False

    def __call__(self, known: Labelled, asked: Tensor) -> Answers:
        head = Head("logistic", cost=self.cost)
        vectors = known.vectors
        if self.unit_length:
            mean = vectors.mean(dim=0)
            vectors, asked = F.normalize(vectors - mean), F.normalize(asked - mean)
        if not self.is_multilabel:
            return by_head(head)(Labelled(vectors, known.targets), asked)
        log_odds = []
        for is_member in known.targets.T:
            binary = head.fit(vectors[None], torch.stack([~is_member, is_member], dim=1))
            log_odds.append(binary.logits(asked[None]).diff())
        return Answers.of(torch.cat(log_odds, dim=2), is_multilabel=True)

    def variants(self) -> list[Self]:
        """The grid of settings that cross-validation chooses from. The first wins a tie."""
        return [
            replace(self, cost=cost, unit_length=unit_length)
            for cost in (100, 1, 10, 1000)
            for unit_length in (False, True)
        ]


def scores(
    classify: Classify,
    known: Labelled,
    asked: Labelled,
    budget: Budget,
    seed: int,
    is_multilabel: bool,
) -> tuple[float, float]:
    """Balanced top-1 and top-1 of one draw. If `is_multilabel`, mAP replaces the first."""
    answers = classify(known.select(budget.draw(known.targets, seed)), asked.vectors)
    measure = measures.mean_average_precision if is_multilabel else measures.balanced_accuracy
    top1 = 100 * float(measures.is_right(answers, asked.targets).mean())
    return measure(answers, asked.targets), top1


def cross_validated_score(
    regression: Regression, train: Labelled, folds: np.ndarray, budget: Budget
) -> float:
    """The first of `scores`, cross-validated within the training images.

    A small budget is noisy, so it is drawn twice for every fold. For others, two folds do.
    """
    splits = list(training_rows(folds).items())
    splits = 2 * splits if budget.count and budget.count <= 5 else splits[:2]
    results = []
    for seed, (fold, rows) in enumerate(splits):
        known, asked = train.select(rows), train.select(folds == fold)
        score, _ = scores(regression, known, asked, budget, seed, regression.is_multilabel)
        results.append(score)
    return sum(results) / max(1, len(results))

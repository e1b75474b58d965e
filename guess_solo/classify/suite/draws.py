"""Draws of a few labels, and the classifiers that are scored on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.classify.heads import measures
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
        return f"{self.count or 'all'}{' at random' * self.is_random}"

    @property
    def draws(self) -> int:
        return 1 if self.count is None else 20 if self.count <= 5 else 10

    def draw(self, targets: Tensor, seed: int) -> np.ndarray:
        """The rows that get a label, which are the same for all networks."""
        order = np.random.default_rng(seed).permutation(len(targets))
        if self.count and self.is_random:
            return order[: self.count * targets.shape[1]]
        return np.unique(np.concatenate([order[c[order]][: self.count] for c in targets.T.numpy()]))


BUDGETS = [*map(Budget, (1, 5, 20, None)), *(Budget(count, True) for count in (1, 5, 20))]

Classify = Callable[[Labelled, Tensor], Answers]
"""Learns from some labelled features, and answers for others."""


def by_head(head: Head) -> Classify:
    return lambda known, asked: head.fit(known.vectors[None], known.targets).answers(asked[None])


@dataclass(frozen=True)
class Regression:
    """The baseline's class-weighted logistic regression. With several labels, one a class."""

    is_multilabel: bool
    cost: float = Head.cost
    unit_length: bool = False

    def __call__(self, known: Labelled, asked: Tensor) -> Answers:
        vectors, head = known.vectors, Head("logistic", cost=self.cost)
        if self.unit_length:
            vectors, asked = (F.normalize(x - vectors.mean(dim=0)) for x in (vectors, asked))
        if not self.is_multilabel:
            return by_head(head)(Labelled(vectors, known.targets), asked)
        heads = (head.fit(vectors[None], torch.stack([~c, c], dim=1)) for c in known.targets.T)
        return Answers.of(torch.cat([h.logits(asked[None]).diff() for h in heads], dim=2), True)

    def variants(self) -> list[Self]:
        costs = (100, 1, 10, 1000)
        return [replace(self, cost=c, unit_length=u) for c in costs for u in (False, True)]


def scores(
    classify: Classify, known: Labelled, asked: Labelled, budget: Budget, seed: int, several: bool
) -> tuple[float, float]:
    """Balanced top-1 and top-1 of one draw. With `several`, mean average precision comes first."""
    answers = classify(known.select(budget.draw(known.targets, seed)), asked.vectors)
    measure = measures.mean_average_precision if several else measures.balanced_accuracy
    top1 = 100 * float(measures.is_right(answers, asked.targets).mean())
    return measure(answers, asked.targets), top1


def on_folds(regression: Regression, train: Labelled, folds: np.ndarray, budget: Budget) -> float:
    """The first of `scores`, cross-validated within the training images."""
    numbers = np.unique(folds[folds >= 0]).tolist()
    chosen = 2 * numbers if budget.count and budget.count <= 5 else numbers[:2]
    splits = ((train.select(folds != fold), train.select(folds == fold)) for fold in chosen)
    found = [
        scores(regression, *split, budget, seed, regression.is_multilabel)[0]
        for seed, split in enumerate(splits)
    ]
    return sum(found) / max(1, len(found))

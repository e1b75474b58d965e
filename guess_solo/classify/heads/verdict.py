"""Whether training has improved on the starting weights, as far as the labels can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads import intervals, measures
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ridge import image_weights
from guess_solo.classify.heads.series import FOLDS, assign_folds, find_series, split_long_series
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet

ENOUGH_SCORED = 2000
"""No further fold is scored once so many images have been."""
LEVEL = 2
"""Points either way that count as no difference."""
TOO_FEW = "too few labels to tell"
NOT_TRAINED = "not trained"
TOP1, BALANCED, PRECISION = "top-1", "balanced top-1", "mean average precision"


class Curve(NamedTuple):
    """The head's accuracy by the number of epochs done."""

    points: dict[int, intervals.Estimate]
    images: int


@dataclass(frozen=True)
class Folds:
    """Labelled images in folds. Each fold is scored by a classifier fitted on all other images."""

    labels: np.ndarray
    classes: Classes
    series: np.ndarray
    folds: np.ndarray
    """Each image's fold, or -1 if it is never scored."""
    is_cross_validated: bool

    @classmethod
    def cross_validated(cls, labels: np.ndarray, classes: Classes, series: np.ndarray) -> Self:
        # With more folds than labels a class, the scored class alone would lack one of its labels.
        usual = np.median(np.unique(labels, return_counts=True)[1])
        folds = assign_folds(series, labels, int(np.clip(usual, 2, FOLDS)))
        last = np.bincount(folds[folds >= 0]).cumsum().searchsorted(ENOUGH_SCORED)
        return cls(labels, classes, series, np.where(folds > last, -1, folds), True)

    @classmethod
    def held_out(cls, labels: np.ndarray, classes: Classes, series: np.ndarray) -> Self:
        """One fold, which holds the last images. `series` has a number for each of those."""
        known = np.full(len(labels) - len(series), -1)
        return cls(labels, classes, np.r_[known, series], np.r_[known, 0 * series], False)

    @classmethod
    def of(
        cls,
        train: ImageSet,
        test: ImageSet,
        classes: Classes,
        features: Sequence[Tensor],
        is_crossed: bool,
        has_series: bool = True,
        is_described: bool = False,
    ) -> Self:
        """Folds over both splits if `is_crossed`, and else `test` as the only one.

        `features` are the compared networks', each N x D for both splits in turn.
        """
        labels, first = np.r_[train.labels, test.labels], 0 if is_crossed else len(train)
        if train.orbits is not None and test.orbits is not None:
            series = np.unique(np.r_[train.orbits, test.orbits][first:], return_inverse=True)[1]
        elif not has_series:
            series = np.arange(len(labels) - first)
        else:
            series = find_series([rows[first:] for rows in features], labels[first:], is_described)
            # Between folds a true series would give away its class, so there it stays whole.
            series = series if is_crossed else split_long_series(series, labels[first:])
        return (cls.cross_validated if is_crossed else cls.held_out)(labels, classes, series)

    @property
    def scored(self) -> np.ndarray:
        return self.folds >= 0

    @cached_property
    def truth(self) -> Tensor:
        """The scored images' classes, as images x classes truth values."""
        return self.classes.targets(self.labels[self.scored])

    def fit(self, head: Head, features: Tensor) -> dict[int, Head]:
        """Each fold's classifier, given blocks x N x D `features` of all images."""
        head = replace(head, is_multilabel=self.classes.is_multilabel)
        others = {fold: self.folds != fold for fold in np.unique(self.folds[self.scored]).tolist()}
        return {
            fold: head.fit(features[:, rows], self.classes.targets(self.labels[rows]))
            for fold, rows in others.items()
        }

    def logits(self, heads: dict[int, Head], features: Tensor) -> Tensor:
        """Blocks x scored images x classes, from the `heads` that `fit` gave."""
        logits = torch.zeros(len(features), len(self.labels), len(self.classes.names))
        for fold, head in heads.items():
            logits[:, self.folds == fold] = head.logits(features[:, self.folds == fold])
        return logits[:, self.scored]

    def answers(self, head: Head, features: Tensor) -> Answers:
        logits = self.logits(self.fit(head, features), features)
        return Answers.of(logits, self.classes.is_multilabel)

    def accuracy(self, answers: Answers, weights: intervals.Weights = 1) -> intervals.Estimate:
        is_right = measures.is_right(answers, self.truth)
        estimate = intervals.accuracy(is_right, *self._dependence, weights)
        if not self.is_cross_validated:
            return estimate
        a_fold = self.scored.mean() / len(np.unique(self.folds[self.scored]))
        return intervals.with_all_labels(estimate, a_fold)

    def verdict(self, answers: Answers, start: Answers | None) -> dict[str, Any]:
        """The `verdict` of `evaluation.json`, from the run's answers and its starting weights'."""
        scores = judged = self._compared(answers, start, 1)
        if self.classes.is_multilabel:
            pairs = {"run": answers, "start": start}.items() if len(self.truth) else ()
            found = {k: a and measures.mean_average_precision(a, self.truth) for k, a in pairs}
            scores = scores | {"leads": PRECISION, "mean_average_precision": found}
        else:
            balanced = self._compared(answers, start, image_weights(self.truth).double().numpy())
            is_unequal = measures.are_unequal(self.truth)
            judged = balanced if is_unequal else scores
            scores = scores | {"leads": BALANCED if is_unequal else TOP1, "balanced": balanced}
        answer = "no starting weights" if start is None else TOO_FEW
        return scores | {
            "answer": _answer(intervals.Estimate(**gain))
            if (gain := judged["difference"])
            else answer,
            "scoring": "cross-validation" if self.is_cross_validated else "held out",
            "images": len(self.truth),
            "series": len(set(self.series[self.scored])),
            "classes": {
                name: self._of_class(column, answers.chosen)
                for column, name in enumerate(self.classes.names)
            },
        }

    def _compared(
        self, answers: Answers, start: Answers | None, weights: intervals.Weights
    ) -> dict[str, Any]:
        scores = dict.fromkeys(("run", "start", "difference"))
        if len(self.truth):
            scores["run"] = self.accuracy(answers, weights)._asdict()
        if len(self.truth) and start is not None:
            ours, theirs = (measures.is_right(each, self.truth) for each in (answers, start))
            gain = intervals.difference(ours, theirs, *self._dependence, weights)
            scores |= {
                "start": self.accuracy(start, weights)._asdict(),
                "difference": gain._asdict(),
            }
        return scores

    @property
    def _dependence(self) -> tuple[np.ndarray, float]:
        return self.series[self.scored], intervals.FOLD_DEPENDENCE if self.is_cross_validated else 1

    def _of_class(self, column: int, chosen: Tensor) -> dict[str, Any]:
        """A class's scores. `confusion` counts its right answers, and the wrong ones by class."""
        shows, claimed = self.truth[:, column], chosen[:, column]
        right = int((shows & claimed).sum())
        given = (chosen & ~self.truth)[shows & ~claimed].sum(dim=0)
        given[column] = right
        counts = {self.classes.names[k]: int(given[k]) for k in given.nonzero()[:, 0]}
        return {
            "images": int(shows.sum()),
            "recall": 100 * right / int(shows.sum()) if shows.any() else None,
            "precision": 100 * right / int(claimed.sum()) if claimed.any() else None,
            "confusion": dict(sorted(counts.items(), key=lambda pair: -pair[1])),
        }


def _answer(gain: intervals.Estimate) -> str:
    if gain.low > 0 or gain.high < 0:
        return "better" if gain.low > 0 else "worse"
    return "level" if gain.low > -LEVEL and gain.high < LEVEL else TOO_FEW

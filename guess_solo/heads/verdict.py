"""Whether training has improved on the starting weights, as far as the labels can tell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from guess_solo.data.image_set import ImageSet
from guess_solo.heads import intervals
from guess_solo.heads.head import Head
from guess_solo.heads.series import FOLDS, assign_folds, find_series, without_plain_classes

ENOUGH_SCORED = 2000
"""No further fold is scored once so many images have been."""
LEVEL = 2
"""Points either way that count as no difference."""
TOO_FEW = "too few labels to tell"
NOT_TRAINED = "not trained"


class Curve(NamedTuple):
    """The head's accuracy by the number of epochs done."""

    points: dict[int, intervals.Estimate]
    images: int


@dataclass(frozen=True)
class Folds:
    """Labelled images in folds. Each fold is scored by a classifier fitted on all other images."""

    labels: np.ndarray
    classes: list[str]
    series: np.ndarray
    folds: np.ndarray
    """With -1 for the images that are never scored."""
    is_cross_validated: bool

    @classmethod
    def cross_validated(cls, labels: np.ndarray, classes: list[str], series: np.ndarray) -> Self:
        # With more folds than labels a class, the scored class alone would lack one of its labels.
        usual = np.median(np.unique(labels, return_counts=True)[1])
        folds = assign_folds(series, labels, int(np.clip(usual, 2, FOLDS)))
        last = np.bincount(folds[folds >= 0]).cumsum().searchsorted(ENOUGH_SCORED)
        return cls(labels, classes, series, np.where(folds > last, -1, folds), True)

    @classmethod
    def held_out(cls, labels: np.ndarray, classes: list[str], series: np.ndarray) -> Self:
        """The `series` are those of the last images, which are held out."""
        known = np.full(len(labels) - len(series), -1)
        return cls(labels, classes, np.r_[known, series], np.r_[known, 0 * series], False)

    @classmethod
    def of(
        cls,
        train: ImageSet,
        test: ImageSet,
        features: Sequence[Tensor],
        is_crossed: bool,
        has_series: bool = True,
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
            series = find_series([rows[first:] for rows in features], labels[first:])
            # Between folds a true series would give away its class, so there it stays whole.
            series = series if is_crossed else without_plain_classes(series, labels[first:])
        return (cls.cross_validated if is_crossed else cls.held_out)(labels, train.classes, series)

    @property
    def scored(self) -> np.ndarray:
        return self.folds >= 0

    def logits(self, head: Head, features: Tensor) -> Tensor:
        """Blocks x scored images x classes, given blocks x N x D `features` of all images."""
        labels = torch.from_numpy(self.labels)
        logits = torch.zeros(len(features), len(labels), len(self.classes))
        for fold in np.unique(self.folds[self.scored]):
            is_asked = self.folds == fold
            fitted = head.fit(features[:, ~is_asked], labels[~is_asked], len(self.classes))
            logits[:, is_asked] = fitted.logits(features[:, is_asked])
        return logits[:, self.scored]

    def accuracy(self, answers: np.ndarray) -> intervals.Estimate:
        estimate = intervals.accuracy(self._is_right(answers), *self._dependence)
        if not self.is_cross_validated:
            return estimate
        a_fold = self.scored.mean() / len(np.unique(self.folds[self.scored]))
        return intervals.with_all_labels(estimate, a_fold)

    def verdict(self, answers: np.ndarray, start: np.ndarray | None) -> dict[str, Any]:
        """`evaluation.json`'s, from the answers of the run and of its starting weights."""
        truth, scores = self.labels[self.scored], dict.fromkeys(("run", "start", "difference"))
        answer = "no starting weights" if start is None else TOO_FEW
        if len(truth):
            scores["run"] = self.accuracy(answers)._asdict()
        if len(truth) and start is not None:
            ours, theirs = self._is_right(answers), self._is_right(start)
            gain = intervals.difference(ours, theirs, *self._dependence)
            scores |= {"start": self.accuracy(start)._asdict(), "difference": gain._asdict()}
            answer = _answer(gain)
        return scores | {
            "answer": answer,
            "scoring": "cross-validation" if self.is_cross_validated else "held out",
            "images": len(truth),
            "series": len(set(self.series[self.scored])),
            "classes": {
                name: self._of_class(label, truth, answers)
                for label, name in enumerate(self.classes)
            },
        }

    def _is_right(self, answers: np.ndarray) -> np.ndarray:
        return answers == self.labels[self.scored]

    @property
    def _dependence(self) -> tuple[np.ndarray, float]:
        return self.series[self.scored], intervals.FOLD_DEPENDENCE if self.is_cross_validated else 1

    def _of_class(self, label: int, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        given, claimed = answers[truth == label], truth[answers == label]
        return {
            "images": len(given),
            "recall": 100 * float(np.mean(given == label)) if len(given) else None,
            "precision": 100 * float(np.mean(claimed == label)) if len(claimed) else None,
            "confusion": {self.classes[k]: count for k, count in Counter(given).most_common()},
        }


def _answer(gain: intervals.Estimate) -> str:
    if gain.low > 0 or gain.high < 0:
        return "better" if gain.low > 0 else "worse"
    return "level" if gain.low > -LEVEL and gain.high < LEVEL else TOO_FEW

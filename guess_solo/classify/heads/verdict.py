"""Whether training has improved on the starting weights, as far as the labels can tell."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from guess_solo.classify.heads import intervals, measures
from guess_solo.classify.heads.folds import (
    FOLDS,
    assign_folds,
    fit_folds,
    out_of_fold_logits,
    training_rows,
)
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ridge import image_weights
from guess_solo.data.classes import Classes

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
    order: np.ndarray | None = None
    """The order in which the images are fitted on."""
    groups: np.ndarray | None = None
    """The name of each image's group, if there are any."""
    is_by_group: bool = False
    """Whether each fold is of groups that its classifier has not seen."""
    is_unscored: np.ndarray | bool = False
    """Whether each image is left out with its fold, and yet cannot be scored."""

    @classmethod
    def cross_validated(cls, labels: np.ndarray, classes: Classes, series: np.ndarray) -> Self:
        """Stratified folds that keep each of the `series` whole. Only enough are scored."""
        # With more folds than labels a class, the scored class alone would lack one of its labels.
        class_sizes = np.unique(labels, return_counts=True)[1]
        folds = assign_folds(series, labels, int(np.clip(np.median(class_sizes), 2, FOLDS)))
        last_scored = np.bincount(folds[folds >= 0]).cumsum().searchsorted(ENOUGH_SCORED)
        folds = np.where(folds > last_scored, -1, folds)
        return cls(labels, classes, series, folds, is_cross_validated=True)

    @classmethod
    def held_out(cls, labels: np.ndarray, classes: Classes, series: np.ndarray) -> Self:
        """One fold, which holds the last images. `series` has a number for each of those."""
        unscored = np.full(len(labels) - len(series), -1)
        return cls(
            labels,
            classes,
            series=np.concatenate([unscored, series]),
            folds=np.concatenate([unscored, np.zeros_like(series)]),
            is_cross_validated=False,
        )

    @property
    def scored(self) -> np.ndarray:
        return (self.folds >= 0) & np.logical_not(self.is_unscored)

    @cached_property
    def truth(self) -> Tensor:
        """The scored images' classes, as images x classes truth values."""
        return self.classes.targets(self.labels[self.scored])

    def fit(self, head: Head, features: Tensor) -> dict[int, Head]:
        """Each fold's classifier, given blocks x N x D `features` of all images."""
        head = replace(head, is_multilabel=self.classes.is_multilabel)
        targets = self.classes.targets(self.labels)
        return fit_folds(head, features, targets, training_rows(self.folds, self.order))

    def logits(self, heads: dict[int, Head], features: Tensor) -> Tensor:
        """Blocks x scored images x classes out-of-fold logits, from the `heads` that `fit` gave."""
        logits = out_of_fold_logits(heads, features, self.folds, len(self.classes.names))
        return logits[:, self.scored]

    def answers(self, head: Head, features: Tensor) -> Answers:
        """Fit each fold, and give the scored images' out-of-fold answers."""
        logits = self.logits(self.fit(head, features), features)
        return Answers.of(logits, self.classes.is_multilabel)

    def accuracy(self, answers: Answers, weights: intervals.Weights = 1) -> intervals.Estimate:
        """The accuracy of the scored images' `answers`, with its interval."""
        is_right = measures.is_right(answers, self.truth)
        estimate = intervals.accuracy(is_right, self.series[self.scored], self._dependence, weights)
        if not self.is_cross_validated:
            return estimate
        fold_share = self.scored.mean() / len(np.unique(self.folds[self.scored]))
        return intervals.with_all_labels(estimate, fold_share)

    def score(self, answers: Answers) -> dict[str, Any]:
        """How good the `answers` are: the `verdict` without a comparison."""
        return without_comparison(self.verdict(answers, None))

    def verdict(self, answers: Answers, start: Answers | None) -> dict[str, Any]:
        """The `verdict` of `evaluation.json`, from the run's answers and its starting weights'."""
        scores = self._compared(answers, start, weights=1)
        gain = scores["difference"]
        if self.classes.is_multilabel:
            scores["leads"] = PRECISION
            scores["mean_average_precision"] = self._mean_average_precisions(answers, start)
        else:
            is_unequal = measures.are_unequal(self.truth)
            weights = image_weights(self.truth).double().numpy()
            scores["leads"] = BALANCED if is_unequal else TOP1
            scores["balanced"] = self._compared(answers, start, weights)
            if is_unequal:
                gain = scores["balanced"]["difference"]

        if gain:
            answer = _answer(intervals.Estimate(**gain))
        else:
            answer = "no starting weights" if start is None else TOO_FEW
        return scores | {
            "answer": answer,
            "scoring": "cross-validation" if self.is_cross_validated else "held out",
            "by_group": self.is_by_group,
            "groups": self._of_groups(answers, scores["leads"] == BALANCED),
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
        """Both accuracies and their difference. What cannot be scored is None."""
        scores = dict.fromkeys(("run", "start", "difference"))
        if not len(self.truth):
            return scores
        scores["run"] = self.accuracy(answers, weights)._asdict()
        if start is not None:
            scores["start"] = self.accuracy(start, weights)._asdict()
            scores["difference"] = intervals.difference(
                measures.is_right(answers, self.truth),
                measures.is_right(start, self.truth),
                self.series[self.scored],
                self._dependence,
                weights,
            )._asdict()
        return scores

    def _mean_average_precisions(self, answers: Answers, start: Answers | None) -> dict[str, Any]:
        if not len(self.truth):
            return {}
        return {
            "run": measures.mean_average_precision(answers, self.truth),
            "start": None if start is None else measures.mean_average_precision(start, self.truth),
        }

    @property
    def _dependence(self) -> float:
        return intervals.FOLD_DEPENDENCE if self.is_cross_validated else 1

    def _of_groups(self, answers: Answers, is_balanced: bool) -> dict[str, Any]:
        """Each group's number of scored images, and its top-1 or balanced top-1."""
        if self.groups is None:
            return {}
        groups, is_right = self.groups[self.scored], measures.is_right(answers, self.truth)
        scores = {}
        for name in np.unique(groups).tolist():
            is_own = groups == name
            weights = image_weights(self.truth[is_own]).numpy() if is_balanced else None
            score = 100 * float(np.average(is_right[is_own], weights=weights))
            scores[name] = {"images": int(is_own.sum()), "score": score}
        return scores

    def _of_class(self, column: int, chosen: Tensor) -> dict[str, Any]:
        """A class's scores. `confusion` counts its right answers, and the wrong ones by class."""
        is_member, is_predicted = self.truth[:, column], chosen[:, column]
        right = int((is_member & is_predicted).sum())
        confusion = (chosen & ~self.truth)[is_member & ~is_predicted].sum(dim=0)
        confusion[column] = right
        counts = {self.classes.names[k]: int(confusion[k]) for k in confusion.nonzero()[:, 0]}
        return {
            "images": int(is_member.sum()),
            "recall": 100 * right / int(is_member.sum()) if is_member.any() else None,
            "precision": 100 * right / int(is_predicted.sum()) if is_predicted.any() else None,
            "confusion": dict(sorted(counts.items(), key=lambda pair: -pair[1])),
        }


def without_comparison(verdict: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in verdict.items() if k not in ("start", "difference", "answer")}


def _answer(gain: intervals.Estimate) -> str:
    if gain.low > 0:
        return "better"
    if gain.high < 0:
        return "worse"
    return "level" if gain.low > -LEVEL and gain.high < LEVEL else TOO_FEW

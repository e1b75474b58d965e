"""What a classifier keeps in order to say how far its answers can be trusted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.audit import AuditSample
from guess_solo.classify.heads.calibration import Calibration
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ood import OODDetector
from guess_solo.classify.heads.series import find_series
from guess_solo.classify.heads.verdict import Folds
from guess_solo.data.classes import Classes

CHECK_FOLDS, CHECK_FOLDS_OF_MANY, MANY_LABELS = 10, 2, 2000
CALIBRATING_CHECKS = 100
"""This many checks calibrate the confidence alone, since only they are typical of the folder."""
ZERO_CONFIDENCE_SCORE = 1.5
"""From an out-of-distribution score of 1 to this one, the confidence falls to zero."""
MAX_LABELS_FOR_SERIES = 20_000
"""Among more labels than this, looking for series would take longer than the fit."""


class OutOfFold(NamedTuple):
    """Labelled images, each answered by a head that has not seen its label."""

    logits: Tensor
    """Blocks x N x classes."""
    truth: Tensor


@dataclass(frozen=True)
class Examples:
    """Labelled features."""

    features: Tensor
    """Blocks x N x D."""
    labels: np.ndarray
    classes: Classes
    is_check: np.ndarray
    is_unseen: np.ndarray | bool = True
    """False where the label has trained the network itself, which no fold can undo."""

    def select(self, rows: np.ndarray) -> Self:
        if rows.all():
            return self
        return type(self)(
            self.features[:, rows], self.labels[rows], self.classes, self.is_check[rows]
        )

    def checked(self, head: Head) -> OutOfFold:
        """Answer each check by a head that has not seen it.

        The rest of its series stays in the fit, as it does for the images that the check stands
        for.
        """
        count = CHECK_FOLDS if len(self.labels) <= MANY_LABELS else CHECK_FOLDS_OF_MANY
        is_scored = self.is_check & self.is_unseen & (len(self.labels) > 1)
        folds = np.where(is_scored, is_scored.cumsum() % count, -1)
        return self.out_of_fold(
            head,
            Folds(self.labels, self.classes, series=folds, folds=folds, is_cross_validated=True),
        )

    def folds(self, head: Head) -> Folds:
        """Folds for cross-validating all labels, with each series in a single fold."""
        series = np.arange(len(self.labels))
        if len(series) <= MAX_LABELS_FOR_SERIES:
            series = find_series([self.features[0]], self.labels, bool(head.groups))
        folds = Folds.cross_validated(self.labels, self.classes, series)
        return replace(folds, folds=np.where(self.is_unseen, folds.folds, -1))

    def out_of_fold(self, head: Head, folds: Folds) -> OutOfFold:
        heads = folds.fit(head, self.features)
        return OutOfFold(folds.logits(heads, self.features), folds.truth)


@dataclass(frozen=True)
class Trust:
    """A classifier's calibration, its audit and its out-of-distribution detector."""

    calibrating: OutOfFold
    """The answers that the Platt scaling is fitted on."""
    checked: OutOfFold
    """The answers for the checks, which were drawn at random."""
    is_multilabel: bool
    detector: OODDetector | None = None
    """None if no image of the run was at hand."""

    @classmethod
    def fit(cls, head: Head, examples: Examples) -> Self:
        """Calibrate the `head` that is to be fitted on all `examples`."""
        checked = calibrating = examples.checked(head)
        if len(checked.truth) < CALIBRATING_CHECKS:
            calibrating = examples.out_of_fold(head, examples.folds(head))
        return cls(calibrating, checked, examples.classes.is_multilabel)

    @classmethod
    def of_checks(cls, head: Head, examples: Examples) -> Self:
        """Calibrate on the checks alone, which takes fewer fits and gives the same bounds."""
        checked = examples.checked(head)
        return cls(checked, checked, examples.classes.is_multilabel)

    @classmethod
    def without_labels(cls, blocks: int, classes: int, is_multilabel: bool) -> Self:
        none = OutOfFold(torch.zeros(blocks, 0, classes), torch.zeros(0, classes, dtype=torch.bool))
        return cls(none, none, is_multilabel)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            calibrating=OutOfFold(*stored["calibrating"]),
            checked=OutOfFold(*stored["checked"]),
            is_multilabel=stored["is_multilabel"],
            detector=OODDetector(*stored["familiar"]) if stored["familiar"] else None,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "calibrating": list(self.calibrating),
            "checked": list(self.checked),
            "is_multilabel": self.is_multilabel,
            "familiar": list(self.detector) if self.detector else None,
        }

    def first(self, blocks: int) -> Self:
        """The same for a classifier of only the first `blocks`."""
        calibrating = self.calibrating._replace(logits=self.calibrating.logits[:blocks])
        checked = self.checked._replace(logits=self.checked.logits[:blocks])
        return replace(self, calibrating=calibrating, checked=checked)

    def judge(self, answers: Answers, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each answer's confidence and its image's OOD score, from the first block's `features`.

        The labels say nothing of images unlike themselves, which may be of no class at all.
        """
        confidence = self.calibration(answers)
        if not self.detector:
            return confidence, torch.zeros_like(confidence)
        ood_score = self.detector.ood_score(features)
        discount = (ZERO_CONFIDENCE_SCORE - ood_score) / (ZERO_CONFIDENCE_SCORE - 1)
        return confidence * discount.clamp(0, 1), ood_score

    @cached_property
    def calibration(self) -> Calibration:
        answers = Answers.of(self.calibrating.logits, self.is_multilabel)
        return Calibration.fit(answers, (answers.chosen == self.calibrating.truth).all(dim=1))

    @cached_property
    def checks(self) -> AuditSample:
        answers = Answers.of(self.checked.logits, self.is_multilabel)
        return AuditSample.of(self.checked.truth, answers, self.calibration(answers))

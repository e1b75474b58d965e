"""What a classifier keeps in order to say how far its answers can be trusted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.audit import AuditSample
from guess_solo.classify.heads.calibration import Calibration
from guess_solo.classify.heads.coverage import Answered
from guess_solo.classify.heads.examples import Examples, OutOfFold
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ood import OODDetector

CALIBRATING_CHECKS = 100
"""This many checks calibrate the confidence alone, since only they are typical of the folder."""
ZERO_CONFIDENCE_SCORE = 1.5
"""From an out-of-distribution score of 1 to this one, the confidence falls to zero."""


@dataclass(frozen=True)
class Trust:
    """A classifier's calibration, its left-out answers and its out-of-distribution detector."""

    calibrating: OutOfFold
    """The answers that the Platt scaling is fitted on."""
    left_out: OutOfFold
    """The answers for the labelled images, if there are checks among them."""
    keys: np.ndarray
    """Of the images that were `left_out`."""
    is_check: np.ndarray
    is_multilabel: bool
    detector: OODDetector | None = None
    """None if no image of the run was at hand."""

    @classmethod
    def fit(cls, head: Head, examples: Examples) -> Self:
        """Calibrate the `head` that is to be fitted on all `examples`."""
        trust = cls.of_checks(head, examples)
        if trust.is_check.sum() >= CALIBRATING_CHECKS:
            return trust
        return replace(
            trust, calibrating=examples.out_of_fold(head, examples.folds_by_series(head))
        )

    @classmethod
    def of_checks(cls, head: Head, examples: Examples) -> Self:
        """Calibrate on the checks alone, which takes fewer fits and gives the same bounds."""
        classes = examples.classes
        if not (examples.is_check & examples.is_unseen).any() or len(set(examples.copies)) < 2:
            return cls.without_labels(
                len(examples.features), len(classes.names), classes.is_multilabel
            )
        distinct = examples.distinct()
        left_out, is_check = distinct.left_out(head), distinct.is_check[distinct.is_unseen]
        return cls(
            calibrating=OutOfFold(left_out.logits[:, is_check], left_out.truth[is_check]),
            left_out=left_out,
            keys=distinct.keys[distinct.is_unseen],
            is_check=is_check,
            is_multilabel=classes.is_multilabel,
        )

    @classmethod
    def without_labels(cls, blocks: int, classes: int, is_multilabel: bool) -> Self:
        none = OutOfFold(torch.zeros(blocks, 0, classes), torch.zeros(0, classes, dtype=torch.bool))
        return cls(none, none, np.zeros(0, np.int64), np.zeros(0, bool), is_multilabel)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            calibrating=OutOfFold(*stored["calibrating"]),
            left_out=OutOfFold(*stored["left_out"]),
            keys=stored["keys"].numpy(),
            is_check=stored["is_check"].numpy(),
            is_multilabel=stored["is_multilabel"],
            detector=OODDetector(*stored["familiar"]) if stored["familiar"] else None,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "calibrating": list(self.calibrating),
            "left_out": list(self.left_out),
            "keys": torch.from_numpy(self.keys),
            "is_check": torch.from_numpy(self.is_check),
            "is_multilabel": self.is_multilabel,
            "familiar": list(self.detector) if self.detector else None,
        }

    def first(self, blocks: int) -> Self:
        """The same for a classifier of only the first `blocks`."""
        calibrating = self.calibrating._replace(logits=self.calibrating.logits[:blocks])
        left_out = self.left_out._replace(logits=self.left_out.logits[:blocks])
        return replace(self, calibrating=calibrating, left_out=left_out)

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
    def answered(self) -> Answered:
        answers = Answers.of(self.left_out.logits, self.is_multilabel)
        sample = AuditSample.of(self.left_out.truth, answers, self.calibration(answers))
        return Answered(self.keys, self.is_check, sample)

    def answered_among(self, examples: Examples) -> Answered:
        """All the `examples` that it was fitted on, each with its left-out answer if it has one."""
        return self.answered.completed(examples.keys, examples.targets.numpy())

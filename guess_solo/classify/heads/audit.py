"""Error rates, thresholds and class counts from an audit: labelled images drawn at random.

Users know these images as checks.
Every bound holds at 95% confidence, also for a user who looks after each round of labels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from guess_solo.classify.heads.head import Answers
from guess_solo.classify.heads.intervals import Estimate
from guess_solo.classify.heads.sequential import RISK, evidence_for_rate, mean_interval

SEARCH_EVIDENCE, SEARCH_POWER = 40, 2
"""One cut would need evidence of 20. A search through all of them needs more, and the more the
fewer checks a cut keeps. These values hold the risk even if confidence says nothing of mistakes."""
MISMATCH_RISK = 0.005
MAX_NEEDED = 10**7


class Cut(NamedTuple):
    """A threshold on a score."""

    threshold: float
    """The least score that passes."""
    missing: int = 0
    """If the checks allow no cut, how many more it takes at best."""


class Count(NamedTuple):
    """The estimated number of images of a class, and its 95% interval."""

    estimate: int
    low: int
    high: int


@dataclass(frozen=True)
class AuditSample:
    """Checks, each answered by a head that had not seen it. Matrices are checks x classes."""

    truth: np.ndarray
    chosen: np.ndarray
    probabilities: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, truth: Tensor, answers: Answers, confidence: Tensor) -> Self:
        return cls(
            truth=truth.numpy(),
            chosen=answers.chosen.numpy(),
            probabilities=answers.probabilities.numpy(),
            confidence=confidence.numpy(),
        )

    def __len__(self) -> int:
        return len(self.truth)

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(
            self.truth[rows], self.chosen[rows], self.probabilities[rows], self.confidence[rows]
        )

    @property
    def is_wrong(self) -> np.ndarray:
        return (self.chosen != self.truth).any(axis=1)

    def error_rate(self, chosen: int = 0, unlabelled: int = 0) -> Estimate | None:
        """The share of wrong answers on new images, or on a folder's `unlabelled` ones.

        `chosen` is the number of the folder's labels that were not drawn at random. They may have
        taken its mistakes away, which lowers the interval's lower end.
        """
        if not len(self):
            return None
        low, high = mean_interval(self.is_wrong)
        low = max(0, low - (1 - low) * chosen / max(1, unlabelled))
        return Estimate(100 * float(self.is_wrong.mean()), 100 * low, 100 * high)

    def cut_for_errors(self, max_error: float) -> Cut:
        """The least confidence above which at most this share of the answers are wrong."""
        if not len(self):
            return Cut(math.inf, int(_checks_needed(max_error, 0, 0, SEARCH_EVIDENCE)))
        order = np.argsort(-self.confidence, kind="stable")
        # A cut can only fall after the last of some equal confidences.
        ends = np.flatnonzero(np.diff(self.confidence[order], append=-1))
        kept = ends + 1
        wrong = self.is_wrong[order].cumsum()[ends]
        evidence = SEARCH_EVIDENCE * (len(self) / kept) ** SEARCH_POWER
        missing = _checks_needed(max_error, wrong, kept - wrong, evidence)
        if missing.all():
            return Cut(math.inf, math.ceil((missing * len(self) / kept).min()))
        lowest_safe = ends[missing == 0][-1]
        return Cut(float(self.confidence[order[lowest_safe]]))

    def cut_for_misses(self, columns: Sequence[int], max_missed: float) -> Cut:
        """The largest `score_for` that leaves at most this share of these classes' images below.

        `missing` counts checks of those classes. Misses only grow with the cut, so no search adds
        to the risk.
        """
        of_classes = self.probabilities[self.truth[:, columns].any(axis=1)]
        scores = np.sort(score_for(of_classes, columns))
        missed = np.arange(max(1, len(scores)))
        missing = _checks_needed(max_missed, missed, len(scores) - missed, 1 / RISK)
        if missing.all():
            return Cut(-math.inf, int(missing[0]))
        return Cut(float(scores[missed[missing == 0][-1]]))

    def counts(self, chosen: np.ndarray) -> list[Count]:
        """Estimate each class's number of unlabelled images, from their `chosen` answers.

        The checks give the answers' bias, as in prediction-powered inference (Angelopoulos and
        others, 2023). The less the answers tell of a class, the more it rests on the checks alone.
        """
        size = len(chosen)
        spread = math.sqrt(size * (size + len(self)))  # The images' own luck adds to the checks'.
        totals = chosen.sum(axis=0)
        counts = []
        for truth, predicted, total in zip(self.truth.T, self.chosen.T, totals, strict=True):
            covariance = np.mean(truth * predicted) - truth.mean() * predicted.mean()
            variance = predicted.var()
            slope = float(np.clip(covariance / variance, 0, 1)) if variance else 1.0
            residuals = truth - slope * predicted
            bias = residuals.mean()
            estimate = slope * total + size * bias
            bias_low, bias_high = mean_interval(residuals, floor=-slope)
            low = math.floor(estimate + spread * (bias_low - bias))
            high = math.ceil(estimate + spread * (bias_high - bias))
            counts.append(Count(*np.clip([round(estimate), low, high], 0, size).tolist()))
        return counts

    def matches_distribution(self, chosen: np.ndarray, confidence: np.ndarray) -> bool:
        """Test for a shift: whether N other images have the checks' classes, and are as easy.

        `chosen` holds their N x classes answers, and `confidence` a number for each.
        """
        if not len(chosen) or not len(self):
            return True
        spread = math.sqrt(1 + len(self) / len(chosen))

        def prediction_interval(values: np.ndarray, risk: float) -> tuple[float, float]:
            mean = values.mean()
            low, high = mean_interval(values, risk=risk)
            return mean + spread * (low - mean), mean + spread * (high - mean)

        risk_per_class = MISMATCH_RISK / chosen.shape[1]
        for column, share in enumerate(chosen.mean(axis=0)):
            low, high = prediction_interval(self.chosen[:, column], risk_per_class)
            if not low - 1e-9 <= share <= high + 1e-9:
                return False
        least_confidence, _ = prediction_interval(self.confidence, MISMATCH_RISK)
        return bool(confidence.mean() >= least_confidence)


def score_for(probabilities: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """How likely each image is of any of these classes."""
    return probabilities[:, columns].sum(axis=1, dtype=float)


def _checks_needed(
    rate: float, wrong: np.ndarray | int, right: np.ndarray | int, needed: np.ndarray | float
) -> np.ndarray:
    """By bisection, how many more right answers give the `needed` evidence for a lower `rate`."""
    low, high = np.zeros_like(wrong), np.full_like(wrong, MAX_NEEDED)
    while (low < high).any():
        middle = (low + high) // 2
        is_enough = evidence_for_rate(rate, wrong, right + middle) >= np.log(needed)
        low = np.where(is_enough, low, middle + 1)
        high = np.where(is_enough, middle, high)
    return high

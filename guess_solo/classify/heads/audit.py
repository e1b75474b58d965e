"""What follows from checks, which are labelled images that were drawn at random.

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
    """The least score that passes."""

    least: float
    missing: int = 0
    """If the checks allow no cut, how many more it takes at best."""


class Count(NamedTuple):
    """The number of images of a class."""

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
        return cls(*(x.numpy() for x in (truth, answers.chosen, answers.probabilities, confidence)))

    def __len__(self) -> int:
        return len(self.truth)

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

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
        ends = np.flatnonzero(np.diff(self.confidence[order], append=-1))  # Equals stay together.
        wrong, kept = self.is_wrong[order].cumsum()[ends], ends + 1
        needed = SEARCH_EVIDENCE * (len(self) / kept) ** SEARCH_POWER
        further = _checks_needed(max_error, wrong, kept - wrong, needed)
        if further.all():
            return Cut(math.inf, math.ceil((further * len(self) / kept).min()))
        return Cut(float(self.confidence[order][ends[further == 0][-1]]))

    def cut_for_misses(self, columns: Sequence[int], max_missed: float) -> Cut:
        """The largest `score_for` that leaves at most this share of these classes' images below.

        `missing` counts checks of those classes. Misses only grow with the cut, so no search adds
        to the risk.
        """
        of_classes = self.probabilities[self.truth[:, columns].any(axis=1)]
        scores = np.sort(score_for(of_classes, columns))
        missed = np.arange(max(1, len(scores)))
        further = _checks_needed(max_missed, missed, len(scores) - missed, 1 / RISK)
        if further.all():
            return Cut(-math.inf, int(further[0]))
        return Cut(float(scores[missed[further == 0][-1]]))

    def counts(self, chosen: np.ndarray) -> list[Count]:
        """Estimate each class's number of unlabelled images, from their `chosen` answers.

        The checks give the answers' bias, as in prediction-powered inference (Angelopoulos and
        others, 2023). The less the answers tell of a class, the more it rests on the checks alone.
        """
        size, counts = len(chosen), []
        spread = math.sqrt(size * (size + len(self)))  # The images' own luck adds to the checks'.
        for truth, said, total in zip(self.truth.T, self.chosen.T, chosen.sum(axis=0), strict=True):
            covariance = np.mean(truth * said) - truth.mean() * said.mean()
            trust = float(np.clip(covariance / said.var(), 0, 1)) if said.var() else 1.0
            gaps = truth - trust * said
            estimate = trust * total + size * gaps.mean()
            low, high = (estimate + spread * (x - gaps.mean()) for x in mean_interval(gaps, -trust))
            rounded = round(estimate), math.floor(low), math.ceil(high)
            counts.append(Count(*np.clip(rounded, 0, size).tolist()))
        return counts

    def resemble(self, chosen: np.ndarray, confidence: np.ndarray) -> bool:
        """Whether images with these answers have the checks' mix of classes, and are as easy."""
        if not len(chosen) or not len(self):
            return True
        spread = math.sqrt(1 + len(self) / len(chosen))

        def reach(values: np.ndarray, risk: float) -> list[float]:
            mean = values.mean()
            return [mean + spread * (end - mean) for end in mean_interval(values, risk=risk)]

        low, high = np.array(
            [reach(said, MISMATCH_RISK / len(chosen.T)) for said in self.chosen.T]
        ).T
        is_alike = np.all(
            (low - 1e-9 <= chosen.mean(axis=0)) & (chosen.mean(axis=0) <= high + 1e-9)
        )
        return bool(is_alike and confidence.mean() >= reach(self.confidence, MISMATCH_RISK)[0])


def score_for(probabilities: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """How likely each image is of any of these classes."""
    return probabilities[:, columns].sum(axis=1, dtype=float)


def _checks_needed(
    rate: float, wrong: np.ndarray | int, right: np.ndarray | int, needed: np.ndarray | float
) -> np.ndarray:
    """How many more right answers give the `needed` evidence that errors are below `rate`."""
    low, high = np.zeros_like(wrong), np.full_like(wrong, MAX_NEEDED)
    while (low < high).any():
        middle = (low + high) // 2
        is_enough = evidence_for_rate(rate, wrong, right + middle) >= np.log(needed)
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return high

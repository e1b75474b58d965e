"""Error rates, thresholds and class counts from an audit: labelled images drawn at random.

Users know these images as checks. Every bound holds at 95% confidence, also for a user who looks
after each round of labels. It is about the unlabelled images that the checks were drawn from.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from guess_solo.classify.heads.head import Answers
from guess_solo.classify.heads.intervals import Estimate
from guess_solo.classify.heads.sequential import RISK, evidence_for_rate, mean_interval

SEARCH_EVIDENCE, SEARCH_POWER = 32, 2
"""One cut would need evidence of 20. A search through all of them needs more, and the more the
fewer checks a cut keeps. These values hold the risk even if confidence says nothing of mistakes."""
MISMATCH_RISK = 0.005
ENDLESS = 10**9
"""The size of a source that goes on giving images."""
MORE_CHECKS = np.unique(np.r_[1:300, np.geomspace(300, 10**7, 200).round()])
"""The numbers of further checks that are tried, to say how many are missing."""
CUTS_TRIED = 100
MOST_CHECKED = 0.8
"""If checks would take more than this share of the images, one may as well label all."""
KEPT_SHARE, MAX_KEPT = 1 / 3, 500
"""The share and the most of a stratum's images that only a draw may offer for labelling."""
MAX_PICKED = 0.1
"""Once this share of a stratum has been picked out, only the kept images are still typical."""


class Cut(NamedTuple):
    """A threshold on a score."""

    threshold: float
    """The least score that passes."""
    missing: int = 0
    """If the checks allow no cut, how many more it takes at best. If none would do, the number
    of the unlabelled images."""


class Count(NamedTuple):
    """The estimated number of images of a class, and its 95% interval."""

    estimate: int
    low: int
    high: int


@dataclass(frozen=True)
class AuditSample:
    """Labelled images, each answered by a head that had not seen it. Matrices are N x classes."""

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

    @classmethod
    def all_right(cls, truth: np.ndarray) -> Self:
        """Sure and right answers. For images that are no checks, that is the worst case."""
        return cls(truth, truth, truth.astype(np.float32), np.ones(len(truth), np.float32))

    def __len__(self) -> int:
        return len(self.truth)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self._columns, other._columns, strict=True)))

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(column[rows] for column in self._columns))

    @property
    def is_wrong(self) -> np.ndarray:
        return (self.chosen != self.truth).any(axis=1)

    def matches_distribution(self, chosen: np.ndarray, confidence: np.ndarray) -> bool:
        """Test for a shift: whether N other images have these classes, and are as easy.

        `chosen` holds their N x classes answers, and `confidence` a number for each.
        """
        if not len(chosen) or not len(self):
            return True
        means, lows, highs = self._mean_intervals
        spread = math.sqrt(1 + len(self) / len(chosen))
        theirs = np.append(chosen.mean(axis=0), confidence.mean())
        is_too_low = theirs < means + spread * (lows - means) - 1e-6
        is_too_high = theirs > means + spread * (highs - means) + 1e-6
        return not is_too_low.any() and not is_too_high[:-1].any()

    @cached_property
    def _mean_intervals(self) -> np.ndarray:
        """The means, lower ends and upper ends of each class's answers, and of the confidence."""
        risk = MISMATCH_RISK / self.chosen.shape[1]
        rows = [(column.mean(), *mean_interval(column, risk=risk)) for column in self.chosen.T]
        rows.append((self.confidence.mean(), *mean_interval(self.confidence, risk=MISMATCH_RISK)))
        return np.array(rows).T

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.truth, self.chosen, self.probabilities, self.confidence


def kept_of(images: int) -> int:
    return min(MAX_KEPT, int(KEPT_SHARE * images))


def is_depleted(picked: np.ndarray | int, unlabelled: np.ndarray | int) -> np.ndarray:
    return np.greater(picked, MAX_PICKED * (picked + unlabelled))


@dataclass(frozen=True)
class Stratum:
    """Images that all had the same chance of becoming a check."""

    checks: AuditSample
    picked: AuditSample
    """Those that were labelled without being drawn. They may have been the easy ones."""
    size: int
    """The number of those that have no label."""

    @classmethod
    def of_source(cls, checks: AuditSample, size: int = ENDLESS) -> Self:
        """Further images from where the checks came from."""
        return cls(checks, checks.select(slice(0)), size)

    @property
    def drawable(self) -> int:
        """How many more checks can be drawn."""
        if not is_depleted(len(self.picked), self.size):
            return self.size
        kept = kept_of(self.size + len(self.picked) + len(self.checks))
        return int(np.clip(kept - len(self.checks), 0, self.size))

    def cut_for_errors(self, max_error: float, confidence: np.ndarray | None = None) -> Cut:
        """The least confidence above which at most this share of the answers are wrong.

        `confidence` is of the unlabelled images, or of a sample of them. By default the checks'.
        """
        checks = self.checks
        if not len(checks):
            none = np.zeros(1)
            cuts = _Cuts(none, none, np.full(1, self.size), none, none + SEARCH_EVIDENCE)
            return Cut(math.inf, cuts.checks_missing(max_error, self.size))

        thresholds = np.unique(checks.confidence)[::-1]
        cuts = self._cuts_at(thresholds, confidence)
        if (is_safe := cuts.are_safe(max_error)).any():
            return Cut(float(thresholds[is_safe][-1]))
        missing = cuts.checks_missing(max_error, self.size, cuts.seen / len(checks))
        return Cut(math.inf, missing if missing <= self.drawable else self.size)

    def to_judge(self, mistakes: float, confidence: np.ndarray) -> int:
        """How many of the least confident images need a label, to leave at most so many mistakes.

        `confidence` is of all unlabelled images.
        """
        cuts = self._cuts_at(np.append(np.unique(self.checks.confidence), 0), confidence)
        is_safe = cuts.are_safe(mistakes / np.maximum(cuts.left, mistakes + 1))
        return max(0, self.size - int(cuts.left[is_safe].max(initial=math.floor(mistakes))))

    def _cuts_at(self, thresholds: np.ndarray, confidence: np.ndarray | None) -> "_Cuts":
        checks = self.checks
        if confidence is None or not len(confidence):
            confidence = checks.confidence
        seen = _count_from(thresholds, checks.confidence)
        return _Cuts(
            wrong=_count_from(thresholds, checks.confidence[checks.is_wrong]),
            seen=seen,
            left=np.round(self.size * _count_from(thresholds, confidence) / len(confidence)),
            picked=_count_from(thresholds, self.picked.confidence),
            needed=SEARCH_EVIDENCE * (len(checks) / seen) ** SEARCH_POWER,
        )

    def cut_for_misses(self, columns: Sequence[int], max_missed: float, members: int) -> Cut:
        """The largest `score_for` that leaves at most this share of these classes' images below.

        `members` is their number among the unlabelled images, and `missing` counts checks of those
        classes. Misses only grow with the cut, so no search adds to the risk.
        """
        of_classes = self.checks.probabilities[self.checks.truth[:, columns].any(axis=1)]
        scores = np.sort(score_for(of_classes, columns))
        missed = np.arange(max(1, len(scores)))
        ones = np.ones_like(missed)
        picked = self.picked.truth[:, columns].any(axis=1).sum()
        cuts = _Cuts(missed, len(scores) * ones, members * ones, picked * ones, ones / RISK)
        if (is_safe := cuts.are_safe(max_missed)).any():
            return Cut(float(scores[is_safe][-1]))
        return Cut(-math.inf, cuts.checks_missing(max_missed, members))

    def count(self, columns: Sequence[int], chosen: np.ndarray) -> Count:
        """Estimate how many unlabelled images are of these classes, from their `chosen` answers.

        The checks give the answers' bias, as in prediction-powered inference (Angelopoulos and
        others, 2023). The less the answers tell of a class, the more it rests on the checks alone.
        """

        def members(classes: np.ndarray) -> np.ndarray:
            return np.any(classes[:, columns], axis=1)

        truth, predicted = members(self.checks.truth), members(self.checks.chosen)
        covariance = np.mean(truth * predicted) - truth.mean() * predicted.mean()
        variance = predicted.var()
        slope = float(np.clip(covariance / variance, 0, 1)) if variance else 1.0
        residuals = truth - slope * predicted
        of_picked = members(self.picked.truth) - slope * members(self.picked.chosen)

        bias, unchecked = residuals.mean(), len(chosen) + len(self.picked)
        estimate = slope * members(chosen).sum() + unchecked * bias - of_picked.sum()
        spread = math.sqrt(unchecked * (unchecked + len(self.checks)))  # The images' luck adds.
        bias_low, bias_high = mean_interval(residuals, floor=-slope)
        low = math.floor(estimate + spread * (bias_low - bias))
        high = math.ceil(estimate + spread * (bias_high - bias))
        return Count(*np.clip([round(estimate), low, high], 0, len(chosen)).tolist())


def error_rate(strata: Sequence[Stratum]) -> Estimate:
    """The share of wrong answers among the strata's unlabelled images.

    A check weighs by the number of images that it stands for. The picked images may have taken any
    number of the mistakes away, so the upper end assumes none and the lower end all.
    """
    unchecked = np.array([stratum.size + len(stratum.picked) for stratum in strata])
    checks = np.array([len(stratum.checks) for stratum in strata])
    weights = np.repeat(unchecked / checks, checks)
    weights /= weights.max()
    weighted = weights * np.concatenate([stratum.checks.is_wrong for stratum in strata])
    spread = math.sqrt(1 + checks.sum() / unchecked.sum())  # The images' luck adds.
    mean = weighted.mean()
    low, high = mean + spread * (np.array(mean_interval(weighted)) - mean)
    rate, low, high = np.array([mean, low, high]) / weights.mean()

    size = sum(stratum.size for stratum in strata)
    picked = unchecked.sum() - size
    # Leaving a check out hurts its class the more, the fewer labels a class has.
    low *= max(0, 1 - strata[0].checks.truth.shape[1] / (checks.sum() + picked))
    # A hard image is picked because no label is near it, so leaving it out overstates its error.
    taken = min(rate * picked, sum(stratum.picked.is_wrong.sum() for stratum in strata))
    mistakes = unchecked.sum() * np.array([rate, low, high]) - [taken, picked, 0]
    return Estimate(*(100 * np.clip(mistakes / size, 0, 1)).tolist())


def score_for(probabilities: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """How likely each image is of any of these classes."""
    return probabilities[:, columns].sum(axis=1, dtype=float)


class _Cuts(NamedTuple):
    """For each of some cuts, the arguments of `evidence_for_rate` and the evidence it needs."""

    wrong: np.ndarray
    seen: np.ndarray
    left: np.ndarray
    picked: np.ndarray
    needed: np.ndarray

    def are_safe(self, rate: np.ndarray | float) -> np.ndarray:
        """The checks sway which images are picked, so it takes more the more those are."""
        evidence = evidence_for_rate(rate, self.wrong, self.seen, self.left, self.picked)
        return evidence >= np.log(self.needed * (1 + self.picked / np.maximum(self.left, 1)))

    def checks_missing(self, rate: float, most: int, shares: np.ndarray | float = 1) -> int:
        """How many more right checks would make a cut safe, if each keeps its share of them."""
        more = MORE_CHECKS[MOST_CHECKED * most > MORE_CHECKS]
        tried = slice(None, None, -math.ceil(len(self.seen) / CUTS_TRIED))
        added = np.floor(np.broadcast_to(shares, self.seen.shape)[tried, None] * more)
        cuts = _Cuts(*(values[tried, None] for values in self))
        is_safe = cuts._replace(seen=cuts.seen + added, left=cuts.left - added).are_safe(rate)
        enough = more[(is_safe & (cuts.left > added)).any(axis=0)]
        return int(enough[0]) if len(enough) else max(1, most)


def _count_from(thresholds: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each threshold, the number of `values` that reach it."""
    return len(values) - np.searchsorted(np.sort(values), thresholds)

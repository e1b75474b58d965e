"""Which images the checks speak for: those that they were drawn from, and no others.

A population is the images of one draw. Images that are in the same populations form a stratum, and
the checks in it are a random sample of it. Images are known by keys, which come from their content.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from guess_solo.classify.heads.audit import (
    ENDLESS,
    AuditSample,
    Count,
    Stratum,
    error_rate,
    is_depleted,
)
from guess_solo.classify.heads.intervals import Estimate

OUTSIDE = -1
"""The place of a key that is not known, and the stratum of an image in no population."""
NEARLY_ALL = 0.99
MAX_UNCOVERED = 0.05
"""Up to this share of uncovered images, a figure for all takes them at their worst."""
UNLIKE_RISK, COMPARABLE_CHECKS = 0.05, 80


def keys_of(digests: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digest[:8].ljust(8) for digest in digests), "<i8").copy()


def places_in(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each of the `keys` stands among the sorted `known` ones, or `OUTSIDE`."""
    if not len(known):
        return np.full(len(keys), OUTSIDE)
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[places] == keys, places, OUTSIDE)


class Partition(NamedTuple):
    """The images of some populations, by their sorted keys, and the stratum of each."""

    keys: np.ndarray
    strata: np.ndarray

    @classmethod
    def of(cls, populations: Sequence[np.ndarray]) -> Self:
        keys = np.unique(np.concatenate([keys_of([]), *populations]))
        strata = np.zeros(len(keys), int)
        for population in populations:
            strata = np.unique(2 * strata + np.isin(keys, population), return_inverse=True)[1]
        return cls(keys, strata)

    def stratum_of(self, keys: np.ndarray) -> np.ndarray:
        places = places_in(self.keys, keys)
        places[places >= 0] = self.strata[places[places >= 0]]
        return places

    def sizes(self, keys: np.ndarray) -> np.ndarray:
        """For each stratum, how many distinct ones of the `keys` it has."""
        strata = self.stratum_of(np.unique(keys))
        return np.bincount(strata[strata != OUTSIDE], minlength=self.strata.max(initial=0) + 1)

    def population_for(self, pool: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        """The sorted keys of what a draw from `pool` stands for.

        Those are its unlabelled images. Where it has all that are left of an earlier stratum, the
        draw goes on with that one, whose labelled images stay in it.
        """
        unlabelled = np.setdiff1d(pool, labelled)
        left = self.sizes(self.keys) - self.sizes(labelled)
        continued = np.flatnonzero((self.sizes(unlabelled) >= NEARLY_ALL * left) & (left > 0))
        return np.union1d(unlabelled, labelled[np.isin(self.stratum_of(labelled), continued)])


class Answered(NamedTuple):
    """Labelled images with left-out answers."""

    keys: np.ndarray
    is_check: np.ndarray
    sample: AuditSample

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.keys[rows], self.is_check[rows], self.sample.select(rows))

    def joined(self, other: Self) -> Self:
        """The images of both, each once and sorted by key. These answers come first."""
        keys = np.concatenate([self.keys, other.keys])
        is_check = np.concatenate([self.is_check, other.is_check])
        both = type(self)(keys, is_check, self.sample + other.sample)
        return both.select(np.unique(keys, return_index=True)[1])

    def completed(self, keys: np.ndarray, truth: np.ndarray) -> Self:
        """With those labelled images, too, that have no left-out answer."""
        return self.joined(
            type(self)(keys, np.zeros(len(keys), bool), AuditSample.all_right(truth))
        )


class Covered(NamedTuple):
    """Some `rows` of a set of images, and the checks that speak for them."""

    rows: np.ndarray
    stratum: Stratum
    is_assumed: bool = False
    """Whether that rests on the user's word that they are of the checks' source."""


@dataclass(frozen=True)
class Coverage:
    """The unlabelled ones of a set of images, by the checks that speak for them."""

    parts: list[Covered] = field(default_factory=list)
    uncovered: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @property
    def covered(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    @property
    def checks(self) -> int:
        samples = {id(part.stratum.checks): part.stratum.checks for part in self.parts}
        return sum(map(len, samples.values()))

    def assuming(self, rows: np.ndarray, checks: AuditSample) -> Self:
        """With some uncovered `rows` taken to be of the source of these `checks`."""
        part = Covered(rows, Stratum.of_source(checks, len(rows)), is_assumed=True)
        return replace(
            self, parts=[*self.parts, part], uncovered=np.setdiff1d(self.uncovered, rows)
        )

    @cached_property
    def error_of_covered(self) -> Estimate | None:
        return error_rate([part.stratum for part in self.parts]) if self.parts else None

    @property
    def error(self) -> Estimate | None:
        """The share of wrong answers among all the unlabelled images, if that is known."""
        share = len(self.uncovered) / max(1, self.covered + len(self.uncovered))
        if not (error := self.error_of_covered) or share > MAX_UNCOVERED:
            return None
        low, high = (1 - share) * error.low, (1 - share) * error.high + 100 * share
        return Estimate(error.value, low, high)

    def accepted(self, max_error: float, confidence: np.ndarray) -> tuple[np.ndarray, int]:
        """Which answers keep to `max_error`, and how many checks are missing for the others' parts.

        `confidence` is of all images. It may be NaN for some that were left out at random.
        """
        is_accepted, missing = np.zeros(len(confidence), bool), self.checks_to_cover(max_error)
        for rows, stratum, is_assumed in self.parts:
            own = confidence[rows]
            if is_assumed:  # An image's answer must not depend on which others come with it.
                cut = Stratum.of_source(stratum.checks).cut_for_errors(max_error)
            else:
                cut = stratum.cut_for_errors(max_error, own[~np.isnan(own)])
            is_accepted[rows] = own >= cut.threshold
            missing += cut.missing
        return is_accepted, missing

    def flagged(
        self, columns: Sequence[int], max_missed: float, chosen: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """Which images hold all but `max_missed` of these classes, and the checks of them missing.

        `chosen` and `scores` are of all images. Where there is no bound, every image is flagged.
        """
        is_flagged, missing = np.zeros(len(scores), bool), 0
        is_flagged[self.uncovered] = True
        for rows, stratum, is_assumed in self.parts:
            members = ENDLESS if is_assumed else stratum.count(columns, chosen[rows]).estimate
            cut = stratum.cut_for_misses(columns, max_missed, members)
            is_flagged[rows] = scores[rows] >= cut.threshold
            missing += cut.missing
        return is_flagged, missing

    def checks_to_cover(self, max_error: float) -> int:
        """How many checks the uncovered images need at best, before any answer is accepted."""
        if not len(self.uncovered):
            return 0
        none = AuditSample.all_right(np.zeros((0, 0), bool))
        return Stratum(none, none, len(self.uncovered)).cut_for_errors(max_error).missing

    def count(self, column: int, chosen: np.ndarray) -> Count:
        """A class's number of unlabelled images, from the `chosen` answers for all images."""
        counts = [part.stratum.count([column], chosen[part.rows]) for part in self.parts]
        counts.append(Count(chosen[self.uncovered, column].sum(), 0, len(self.uncovered)))
        return Count(*np.sum(counts, axis=0).tolist())


@dataclass(frozen=True)
class Audit:
    """All labelled images, sorted by key, and the populations that the checks were drawn from."""

    labelled: Answered
    partition: Partition

    @cached_property
    def checks(self) -> AuditSample:
        return self.labelled.sample.select(self.labelled.is_check)

    def without(self, keys: np.ndarray) -> Self:
        """As if these images had been in no population."""
        is_kept = ~np.isin(self.partition.keys, keys)
        return replace(self, partition=Partition(*(column[is_kept] for column in self.partition)))

    def truth_of(self, keys: np.ndarray) -> np.ndarray:
        """N x classes. An image without a label has no class."""
        truth = self.labelled.sample.truth
        return np.pad(truth, [(0, 1), (0, 0)])[places_in(self.labelled.keys, keys)]

    def coverage(self, keys: np.ndarray) -> Coverage:
        """What speaks for the images of these `keys`.

        For a part of a stratum only the checks in that part count, since it may be the hard part.
        """
        labelled, strata = self.labelled, self.partition.stratum_of(keys)
        places = places_in(labelled.keys, keys)
        is_present = np.isin(np.arange(len(labelled.keys)), places)
        is_whole = self.partition.sizes(keys[places < 0]) >= NEARLY_ALL * self._unlabelled
        parts, is_uncovered = [], places < 0
        for number in np.setdiff1d(strata[places < 0], [OUTSIDE]):
            is_member = (self._strata == number) & (is_present | is_whole[number])
            checks = labelled.sample.select(is_member & labelled.is_check)
            if len(checks):
                rows = np.flatnonzero((strata == number) & (places < 0))
                picked = labelled.sample.select(is_member & ~labelled.is_check)
                parts.append(Covered(rows, Stratum(checks, picked, len(rows))))
                is_uncovered[rows] = False
        return Coverage(parts, np.flatnonzero(is_uncovered))

    def are_leftovers(self, keys: np.ndarray) -> np.ndarray:
        """Whether each image is of a stratum from which many others have been picked out."""
        picked = self.partition.sizes(self.labelled.keys[~self.labelled.is_check])
        depleted = np.flatnonzero(is_depleted(picked, self._unlabelled))
        return np.isin(self.partition.stratum_of(keys), depleted)

    @cached_property
    def has_one_source(self) -> bool:
        """Whether each stratum has enough checks to compare, and none clearly more mistakes."""
        strata, is_wrong = self._strata[self.labelled.is_check], self.checks.is_wrong
        if len(set(strata)) < 2:
            return True
        from scipy.stats import fisher_exact

        for number in set(strata):
            parts = is_wrong[strata == number], is_wrong[strata != number]
            can_grow = number != OUTSIDE and self._unlabelled[number] > 0
            if can_grow and len(parts[0]) < COMPARABLE_CHECKS:
                return False
            table = [[part.sum(), (~part).sum()] for part in parts]
            if fisher_exact(table, alternative="greater").pvalue < UNLIKE_RISK:
                return False
        return True

    @cached_property
    def _strata(self) -> np.ndarray:
        return self.partition.stratum_of(self.labelled.keys)

    @cached_property
    def _unlabelled(self) -> np.ndarray:
        return np.bincount(self.partition.strata, minlength=1) - self.partition.sizes(
            self.labelled.keys
        )

"""Simulated users who label a folder, and whether what they are told of it is true."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads import measures
from guess_solo.classify.heads.audit import score_for
from guess_solo.classify.heads.coverage import Audit, Coverage, Partition
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.review.choosing import Draw, offer
from guess_solo.data.classes import Classes

ROUND, GRID, BATCHES = 50, 32, 3
MAX_ERRORS, MAX_MISSED = (0.05, 0.1, 0.2), 0.2
COUNTED_CLASSES = 10
CLAIMS = ("the error rate", "--max-error", "a count", "--find")

Claims = Iterator[tuple[tuple[str, float], bool]]
"""Each claim's kind and its bound or class, and whether it is true."""


class Look(NamedTuple):
    """What `predict` would give now, for all images."""

    answers: Answers
    confidence: np.ndarray
    is_wrong: np.ndarray
    coverage: Coverage


class User:
    """Labels images without a slip. An image's key is its number."""

    def __init__(
        self,
        head: Head,
        classes: Classes,
        vectors: Tensor,
        truth: Tensor,
        seed: int,
        groups: np.ndarray | None = None,
    ) -> None:
        self.head, self.classes, self.features, self.truth = head, classes, vectors[None], truth
        self.groups, self.rng = groups, np.random.default_rng(seed)
        self.is_there = np.ones(len(truth), bool)
        self.is_labelled, self.is_check = np.zeros((2, len(truth)), bool)
        self.shuffled = torch.from_numpy(self.rng.permutation(len(truth)))
        self.populations: list[np.ndarray] = []

    @property
    def is_open(self) -> np.ndarray:
        return self.is_there & ~self.is_labelled

    def begin(self) -> None:
        """Open the folder, as `review` and the page do."""
        pool, labelled = np.flatnonzero(self.is_there), np.flatnonzero(self.is_labelled)
        self.populations.append(Partition.of(self.populations).population_for(pool, labelled))

    def review(self) -> None:
        rows = torch.from_numpy(np.flatnonzero(self.is_there))
        labels = torch.where(torch.from_numpy(self.is_labelled), self.truth, -1)[rows]
        draw = self._draw().among(rows)
        found = offer(self.head, self.features[:, rows], labels, self.classes, draw, ROUND)
        self.is_labelled[rows[torch.cat([found.chosen, found.checks])].numpy()] = True
        self.is_check[rows[found.checks].numpy()] = True

    def check(self, count: int) -> None:
        drawn = self._draw().order[:count].numpy()
        self.is_labelled[drawn] = self.is_check[drawn] = True

    def confirm(self, count: int) -> None:
        """Confirm the right ones of the surest answers. The wrong ones stay without a label."""
        answers = self._answers()
        is_offered = self.is_open & ~np.isin(np.arange(len(self.truth)), self._draw().kept)
        surest = np.argsort(-answers.belief.numpy() * is_offered)[: min(count, is_offered.sum())]
        self.is_labelled[surest] = measures.is_right(answers, self._targets)[surest]

    def batches(self) -> list[np.ndarray]:
        """The set's own groups, or else slices along a random direction of the features."""
        if self.groups is not None and any(self.groups):
            names = self.rng.permutation(np.unique(self.groups))
            return [np.flatnonzero(self.groups == name) for name in names]
        direction = self.rng.normal(size=self.features.shape[2])
        return np.array_split(np.argsort(self.features[0].numpy() @ direction), BATCHES)

    def look(self) -> Look:
        answers, examples = self._answers(), self._examples()
        trust = Trust.of_checks(self.head, examples)
        labelled = trust.answered_among(examples)
        keys = np.where(self.is_there, np.arange(len(self.truth)), examples.keys[0])
        coverage = Audit(labelled, Partition.of(self.populations)).coverage(keys)
        is_wrong = ~measures.is_right(answers, self._targets)
        return Look(answers, trust.calibration(answers).numpy(), is_wrong, coverage)

    def claims(self) -> Claims:
        """Only what is claimed is judged, and only on the images that have no label."""
        answers, confidence, is_wrong, coverage = self.look()
        truth, chosen, is_open = self._targets.numpy(), answers.chosen.numpy(), self.is_open
        if error := coverage.error_of_covered:
            rate = 100 * is_wrong[np.concatenate([part.rows for part in coverage.parts])].mean()
            yield ("the error rate", 0), error.low - 1e-9 <= rate <= error.high + 1e-9
        for bound in MAX_ERRORS:
            if (accepted := coverage.accepted(bound, confidence)[0]).any():
                yield ("--max-error", bound), is_wrong[accepted].mean() <= bound

        commonest = np.argsort(-truth.sum(axis=0))[:COUNTED_CLASSES].tolist()
        for column in commonest if coverage.error else ():
            _, low, high = coverage.count(column, chosen)
            yield ("a count", column), low <= truth[is_open, column].sum() <= high
        scores = score_for(answers.probabilities.numpy(), commonest[:1])
        flagged, _ = coverage.flagged(commonest[:1], MAX_MISSED, chosen, scores)
        if not flagged[is_open].all():
            missed = ~flagged[is_open & truth[:, commonest[0]]]
            yield ("--find", 0), missed.sum() <= MAX_MISSED * len(missed)

    @property
    def _targets(self) -> Tensor:
        return self.classes.targets(self.truth)

    def _draw(self) -> Draw:
        strata = Partition.of(self.populations).stratum_of(np.arange(len(self.truth)))
        return Draw.of(self.shuffled, strata, self.is_open, self.is_check)

    def _examples(self) -> Examples:
        everything = Examples.of(
            self.features, self.truth.numpy(), self.classes, is_check=self.is_check
        )
        return everything.select(self.is_labelled)

    def _answers(self) -> Answers:
        examples = self._examples()
        return self.head.fit(examples.features, examples.targets).answers(self.features)


def reviews(user: User) -> Iterator[None]:
    """Six rounds of `review`."""
    user.begin()
    for _ in range(min(6, 2 * len(user.truth) // 3 // ROUND)):
        user.review()
        yield


def confirms(user: User) -> Iterator[None]:
    """Confirms grids of easy images between checks, until the folder is nearly used up."""
    user.begin()
    user.review()
    for _ in range(len(user.truth) // (3 * GRID)):
        user.confirm(2 * GRID)
        user.check(GRID)
        yield


def grows(user: User) -> Iterator[None]:
    """The folder grows by batches. They look before they check each, and after each round."""
    user.is_there[:] = False
    for batch in user.batches():
        user.is_there[batch] = True
        if user.is_labelled.any():
            yield
        user.begin()
        user.review()
        yield
        for _ in range(min(2, len(batch) // ROUND - 1)):
            user.check(ROUND)
            yield


HABITS = (reviews, confirms, grows)

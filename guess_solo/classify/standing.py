"""How good a classifier is that is fitted on some labels, for `review` and the labelling page."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from guess_solo.classify.heads import wording
from guess_solo.classify.heads.coverage import Coverage
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.populations import audit_of
from guess_solo.config.data import Data


@dataclass(frozen=True)
class Standing:
    """It is empty for a network that labels have trained, which would flatter itself."""

    score: dict[str, Any] | None = None
    """By cross-validation, as `evaluate` gives it for the same labels."""
    checks: int = 0
    coverage: Coverage = field(default_factory=Coverage)
    learning_curve: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, loaded: LoadedRun, head: Head, examples: Examples, table: Data | None, keys: np.ndarray
    ) -> Self:
        """For the labels of `table`, on the images of these `keys`."""
        if loaded.has_seen_labels or len(set(examples.labels)) < 2:
            return cls()
        trust = Trust.of_checks(head, examples)
        labelled = trust.answered_among(examples)
        audit = audit_of(loaded, labelled, table)
        coverage = audit.coverage(keys)
        is_checked = coverage.covered >= len(coverage.uncovered)
        return cls(
            score=examples.score(head),
            checks=len(audit.checks),
            coverage=coverage,
            learning_curve=learning_curve(examples, head) if is_checked else None,
        )

    @property
    def notes(self) -> list[str]:
        if not self.score:
            return []
        notes = [wording.describe_score(self.score, "a classifier that is fitted on these labels")]
        notes += wording.describe_coverage(self.coverage)
        if self.learning_curve:
            notes.append(wording.describe_learning(self.learning_curve))
        return notes

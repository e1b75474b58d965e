"""What `embed` and `predict` give, and their files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from guess_solo.classify.columns import as_frame, beside_the_table
from guess_solo.classify.feature_files import write_features
from guess_solo.classify.heads.head import Answers
from guess_solo.classify.heads.intervals import Estimate
from guess_solo.data.boxes import Box, file_of
from guess_solo.data.classes import labels_for
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.columns import PREDICTED_POINT
from guess_solo.data.sources.given import Place
from guess_solo.data.table import Table
from guess_solo.runs.outputs import write_outputs
from guess_solo.spreadsheet import to_csv

if TYPE_CHECKING:
    import pandas as pd

DIGITS = {"agreement": 4, "entropy": 4, "confidence": 4}


class Read(NamedTuple):
    """Which of the named images could be read."""

    table: Table
    skipped: np.ndarray

    @classmethod
    def of(cls, named: ImageSet, rows: np.ndarray) -> Self:
        """`rows` are those of the `named` images' table that were read."""
        assert named.table
        table = replace(named.table, rows=[named.table.rows[row] for row in rows], pictures=None)
        return cls(table, np.array(named.names())[~np.isin(named.rows, rows)])

    @property
    def paths(self) -> np.ndarray:
        return np.array([file_of(name) for name in self.table.paths])


@dataclass(frozen=True)
class Embeddings:
    paths: np.ndarray
    """Each file's absolute path. An image in memory is called by its number."""
    embeddings: np.ndarray
    """A row for each path."""
    skipped: np.ndarray
    """The paths that could not be read."""
    _table: Table = field(repr=False)

    @property
    def boxes(self) -> list[Box | None]:
        """Each image's box in its file, or None for a whole file."""
        return self._table.boxes

    def save(self, path: Place) -> None:
        """Write an .npz of these arrays or, for a name like `NAME.parquet`, Parquet."""
        write_features(Path(path).expanduser(), [self.embeddings], self._table, self.skipped)

    def to_pandas(self) -> "pd.DataFrame":
        """`path` and `embedding`, with the other columns of any table that listed the images."""
        return as_frame(self._table, {"embedding": list(self.embeddings)})


@dataclass(frozen=True, kw_only=True)
class Predictions:
    paths: np.ndarray
    """Each file's absolute path. An image in memory is called by its number."""
    vote: np.ndarray
    """The name of each image's class, or of its classes as in `miner;rust`."""
    agreement: np.ndarray
    entropy: np.ndarray
    block_votes: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    """The blocks' mean, with a column for each of `classes`."""
    confidence: np.ndarray
    """The chance that each answer is right."""
    strangeness: np.ndarray
    """How unlike the known images each is. With labels of one class, it alone decides."""
    unfamiliar: np.ndarray
    skipped: np.ndarray
    """The paths that could not be read."""
    excluded: list[str] = field(default_factory=list)
    """The paths that a table has marked so. They get no answer."""
    labels: np.ndarray | None = None
    """What the classifier's own labels say of each image, or an empty text."""
    accepted: np.ndarray | None = None
    """Whether each answer is accepted. Set only with `max_error`."""
    flagged: np.ndarray | None = None
    """Whether each image is flagged. Set only with `find`."""
    find_score: np.ndarray | None = None
    """The probability of the classes to `find`, by which `save` then sorts."""
    predicted_point: np.ndarray | None = None
    """Where each image's subject is, as `x y`. Set only with points among the labels."""
    maps: np.ndarray | None = None
    """The files of the heat maps, if they were asked for."""
    has_drifted: bool = False
    checks: int = 0
    """The number of labels that were drawn at random."""
    missing_checks: int = 0
    """If they are too few for `max_error`, how many more it takes at best."""
    error_rate: Estimate | None = None
    """The percentage of wrong answers among the unlabelled images, if checks speak for them."""
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Each class's `answers` and, where there is an `error_rate`, `estimate`, `low` and `high`."""
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each group's `images`, `unfamiliar` ones, `has_drifted`, `checks` and `error_rate`."""
    notes: list[str] = field(default_factory=list)
    """How far to trust the answers, in the sentences that the command prints."""
    _table: Table = field(repr=False)

    @property
    def boxes(self) -> list[Box | None]:
        """Each image's box in its file, or None for a whole file."""
        return self._table.boxes

    @property
    def is_ranking(self) -> bool:
        return len(self.classes) == 1

    @classmethod
    def of(
        cls,
        read: Read,
        classes: list[str],
        answers: Answers,
        confidence: Tensor,
        strangeness: Tensor,
    ) -> Self:
        return cls(
            paths=read.paths,
            vote=labels_for(answers.chosen, classes),
            agreement=answers.agreement.numpy(),
            entropy=answers.entropy.numpy(),
            block_votes=labels_for(answers.by_block, classes).T,
            classes=np.array(classes),
            probabilities=answers.probabilities.numpy(),
            confidence=confidence.numpy(),
            strangeness=strangeness.numpy(),
            unfamiliar=strangeness.numpy() > 1,
            skipped=read.skipped,
            _table=read.table,
        )

    @classmethod
    def ranked(cls, read: Read, classes: list[str], strangeness: np.ndarray) -> Self:
        """Predictions with strangeness alone, since good images do not say where good ends."""
        count = len(strangeness)
        return cls(
            paths=read.paths,
            vote=np.full(count, ""),
            agreement=np.full(count, np.nan),
            entropy=np.full(count, np.nan),
            block_votes=np.full((count, 1), ""),
            classes=np.array(classes),
            probabilities=np.full((count, 1), np.nan),
            confidence=np.full(count, np.nan),
            strangeness=strangeness,
            unfamiliar=np.zeros(count, bool),
            skipped=read.skipped,
            _table=read.table,
        )

    def save(self, path: Place, probabilities: bool = False) -> None:
        """Write a CSV, with the least certain or the strangest image first, or the likeliest find.

        With `probabilities`, each class has a column such as `probability_oak`.
        """
        results = {}
        for name, values in self._columns(probabilities).items():
            if values.dtype.kind == "f":  # `abs` takes off the minus sign that a zero can get.
                values = abs(values.astype(float)).round(DIGITS.get(name, 6))
            results[name] = values.tolist()
        columns = beside_the_table(self._table, results)
        rows = list(zip(*columns.values(), strict=True))
        order = np.lexsort([-self.strangeness, np.nan_to_num(self.confidence)])
        if self.find_score is not None:
            order = np.argsort(-self.find_score, kind="stable")
        text = to_csv([list(columns), *(rows[index] for index in order)])
        write_outputs({Path(path).expanduser(): text})

    def to_pandas(self, probabilities: bool = False) -> "pd.DataFrame":
        """The columns that `save` writes, in the order of the images."""
        return as_frame(self._table, self._columns(probabilities))

    def _columns(self, probabilities: bool) -> dict[str, np.ndarray]:
        columns = {"vote": self.vote}
        if not self.is_ranking:
            columns |= {"agreement": self.agreement, "entropy": self.entropy}
            columns |= {f"block_{block}": votes for block, votes in enumerate(self.block_votes.T)}
            columns |= {"confidence": self.confidence, "unfamiliar": self.unfamiliar}
        columns["strangeness"] = self.strangeness
        asked = {
            PREDICTED_POINT: self.predicted_point,
            "accepted": self.accepted,
            "flagged": self.flagged,
            "find_score": self.find_score,
            "map": self.maps,
        }
        if probabilities and not self.is_ranking:
            pairs = zip(self.classes, self.probabilities.T, strict=True)
            asked |= {f"probability_{name}": column for name, column in pairs}
        return columns | {name: values for name, values in asked.items() if values is not None}

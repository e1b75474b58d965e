"""A review of a data set, and its files."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from guess_solo.classify.columns import Cells, path_columns
from guess_solo.classify.heads.intervals import Estimate
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.trust import Examples, Trust
from guess_solo.classify.heads.wording import describe_error, describe_learning
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.review.collecting import collect
from guess_solo.classify.review.collection import Collection
from guess_solo.classify.review.lists import COLUMNS, Lists, Row, lists_of
from guess_solo.data.image_set import UNLABELLED
from guess_solo.data.sources.given import Images
from guess_solo.errors import require_extra
from guess_solo.runs.outputs import write_outputs
from guess_solo.spreadsheet import to_csv

if TYPE_CHECKING:
    import pandas as pd

PAGE = "review.html"


@dataclass(frozen=True)
class Review:
    """The four lists of a review, with a dict for each row, and how good the classifier is."""

    to_label: list[Row]
    suspect_labels: list[Row]
    duplicates: list[Row]
    outliers: list[Row]
    checks: int
    """The number of labels that were drawn at random."""
    error_rate: Estimate | None
    """The share of wrong answers in percent, by those checks."""
    learning_curve: dict[str, Any] | None
    """The `scores` at some numbers of `labels`, and the likely `gain` from twice as many."""
    _collection: Collection = field(repr=False)

    @property
    def notes(self) -> list[str]:
        """How good the classifier is so far, in sentences."""
        notes = [describe_learning(self.learning_curve)] if self.learning_curve else []
        if notes or self.checks:
            notes.append(describe_error(self.error_rate, self.checks))
        return notes

    def to_pandas(self) -> dict[str, "pd.DataFrame"]:
        """The four lists as `save` writes them, by their names."""
        require_extra("pandas", "pandas")
        import pandas as pd

        return {name: pd.DataFrame(self._columns(name)) for name in COLUMNS}

    def _columns(self, name: str) -> Cells:
        """A list's columns. `path` is as any table has it that listed the images."""
        table, rows = self._collection.images.table, getattr(self, name)
        assert table
        by_path = {row.path: row for row in table.rows}
        columns = {column: [row[column] for row in rows] for column in COLUMNS[name]}
        return columns | path_columns([by_path[row["path"]] for row in rows])

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the four CSV files and `review.html`."""
        from guess_solo.classify.review.page import review_page

        files = files_in(Path(folder).expanduser())
        lists = Lists(self.to_label, self.suspect_labels, self.duplicates, self.outliers)
        texts = {}
        for name in COLUMNS:
            columns = self._columns(name)
            texts[files[name]] = to_csv([list(columns), *zip(*columns.values(), strict=True)])
        page = review_page(self._collection, lists, self.notes, self.learning_curve)
        write_outputs(texts | {files[PAGE]: page})


def files_in(folder: Path) -> dict[str, Path]:
    return {name: folder / f"{name}.csv" for name in COLUMNS} | {PAGE: folder / PAGE}


def review(
    loaded: LoadedRun, images: Images, data: Images | None, budget: int, checks: int | None
) -> Review:
    """Review `images`, with the labels of `data` or else the run's own."""
    collection = collect(loaded, images, data)
    lists = lists_of(collection, loaded.head, budget, checks)
    check_count, error_rate, curve = _standing(loaded, collection)
    return Review(
        **lists._asdict(),
        checks=check_count,
        error_rate=error_rate,
        learning_curve=curve,
        _collection=collection,
    )


def _standing(
    loaded: LoadedRun, collection: Collection
) -> tuple[int, Estimate | None, dict[str, Any] | None]:
    """The number of checks, the error rate and the learning curve.

    A network that labels have trained would flatter itself, so it gets none of them.
    """
    labels, is_check = collection.labels.numpy(), collection.is_check
    if loaded.has_seen_labels or len(set(labels) - {UNLABELLED}) < 2:
        return 0, None, None
    known = np.flatnonzero(labels != UNLABELLED)
    features = collection.features[torch.from_numpy(known)]
    examples = Examples(features, labels[known], collection.classes, is_check[known])
    checks, folds = Trust.of_checks(loaded.head, examples).checks, examples.folds(loaded.head)
    curve = learning_curve(folds, loaded.head, examples.features, examples.is_check)
    error = checks.error_rate(int((~examples.is_check).sum()), int((labels == UNLABELLED).sum()))
    return len(checks), error, curve

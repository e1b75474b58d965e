"""A review of a data set, and its files."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from guess_solo.classify.clicks import has_points, teach
from guess_solo.classify.columns import Cells, name_in, path_columns
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.intervals import Estimate
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.review.collecting import collect
from guess_solo.classify.review.collection import Collection
from guess_solo.classify.review.drawing import Drawing
from guess_solo.classify.review.lists import COLUMNS, Lists, Row, lists_of
from guess_solo.classify.standing import Standing
from guess_solo.data.sources.columns import GROUP_TITLE
from guess_solo.data.sources.given import Images
from guess_solo.errors import require_extra
from guess_solo.messages import log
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
    score: dict[str, Any] | None
    """The labels' cross-validated score, as in `evaluation.json`."""
    checks: int
    """The number of labels that were drawn at random."""
    error_rate: Estimate | None
    """The share of wrong answers in percent, if checks were drawn from these images."""
    learning_curve: dict[str, Any] | None
    """By the checks: `scores` at some numbers of `labels`, and the `gain` from twice as many."""
    notes: list[str]
    """How good the classifier is so far, in sentences."""
    _collection: Collection = field(repr=False)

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
        columns: Cells = {column: [row[column] for row in rows] for column in COLUMNS[name]}
        listed = [by_path[name_in(row)] for row in rows]
        columns |= path_columns(listed)
        if name == "to_label" and any(row.group for row in listed):
            columns[GROUP_TITLE] = [row.group for row in listed]
        return columns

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
    lists = lists_of(collection, Drawing(loaded, collection), loaded.head, budget, checks)
    standing, labelled = Standing(), torch.nonzero(collection.labels >= 0)[:, 0]
    if len(labelled):
        head, features = _as_a_fit_has_them(loaded, collection, labelled)
        examples = collection.examples(features)
        keys = collection.keys[np.flatnonzero(~collection.is_held_out)]
        standing = Standing.of(loaded, head, examples, collection.table, keys)
    return Review(
        **lists._asdict(),
        score=standing.score,
        checks=standing.checks,
        error_rate=standing.coverage.error,
        learning_curve=standing.learning_curve,
        notes=standing.notes,
        _collection=collection,
    )


def _as_a_fit_has_them(
    loaded: LoadedRun, collection: Collection, labelled: torch.Tensor
) -> tuple[Head, torch.Tensor]:
    """The head and the `labelled` images' features, with close-ups if there are points."""
    images = collection.images.select(labelled[labelled < len(collection.images)].numpy())
    if has_points(images) and len(images) < len(labelled):
        log.warning("Some labelled images are gone, so the score is without the points.")
    elif has_points(images):
        features = loaded.encoder.strict().embed(images)
        if taught := teach(loaded.encoder, features, collection.classes):
            return taught.head_for(loaded.head), taught.embed(images).vectors
    return loaded.head, collection.features[labelled]

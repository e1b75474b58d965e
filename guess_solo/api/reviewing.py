"""A review of a data set, and its files."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from guess_solo.config.data import Data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.intake import read_each
from guess_solo.data.sources.files import Files
from guess_solo.data.splits import check_classes, named_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.neighbours import unit
from guess_solo.presentation.spreadsheet import to_csv
from guess_solo.review.copies import SIDE, thumbnail
from guess_solo.review.lists import COLUMNS, Lists, Row, lists_of
from guess_solo.review.subject import Subject
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.outputs import check_output, is_as_written

PAGE = "review.html"
DRAFT_SIDE = 160


@dataclass(frozen=True)
class Review:
    """Each list holds a dict for each row of its CSV."""

    to_label: list[Row]
    suspect_labels: list[Row]
    duplicates: list[Row]
    outliers: list[Row]
    _subject: Subject = field(repr=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """As the four CSV files and `review.html`."""
        from guess_solo.review.page import review_page

        check_folder(out := Path(folder).expanduser())
        lists = Lists(*(getattr(self, name) for name in COLUMNS))
        for name, rows in lists._asdict().items():
            write_text(out / f"{name}.csv", to_csv([COLUMNS[name], *map(dict.values, rows)]))
        write_text(out / PAGE, review_page(self._subject, lists))


def check_folder(out: Path, *inputs: Path) -> None:
    """An earlier review's lists are replaced, unless they are inputs or have been written in."""
    check_output(out / PAGE)
    for name, columns in COLUMNS.items():
        check_writable(path := out / f"{name}.csv")
        if not path.exists():
            continue
        is_input = any(map(path.samefile, filter(Path.exists, inputs)))
        if is_input or not is_as_written(path, columns, "label" if name == "to_label" else ""):
            raise InputError(f"{path} holds your labels or notes. Name another --out.")


def review_of(images: ImageSet, rows: list[int], features: Tensor, budget: int) -> Review:
    """`rows` are those of the `images` that have `features`."""
    if len(rows) < 2:
        raise InputError("A review needs two readable images or more.")
    lost = images.select(np.setdiff1d(np.arange(len(images)), rows)).labelled()
    unread = dict(zip(lost.names(), (images.classes[k] for k in lost.labels), strict=True))
    readable = replace(images.select(np.array(rows)), draft_side=DRAFT_SIDE)
    thumbnails = np.empty((len(rows), SIDE, SIDE), np.float16)
    for row, own in read_each(readable, thumbnail, "error", torch.get_num_threads()):
        thumbnails[row] = own
    subject = Subject(readable, unit(features), torch.from_numpy(thumbnails), unread)
    return Review(*lists_of(subject, budget), subject)


def with_labels(images: ImageSet, labels: Data, is_own: bool) -> ImageSet:
    """Labelled files join the others. `is_own` says that `labels` names these very images."""
    splits = [split for split in named_splits(labels) if split is not None]
    check_classes(splits[0], labels)
    if is_own and not images.source._file(0):
        return replace(images, labels=splits[0].labels, classes=splits[0].classes)
    if not all(own.source._file(0) for own in (images, *splits)):
        raise InputError("Labels are matched by file. For images in memory, give them as data too.")
    names: dict[str, str | None] = dict.fromkeys(images.names())
    known = {os.path.realpath(path): path for path in names}
    for own in (split.labelled() for split in splits):
        paths = (known.get(os.path.realpath(path), path) for path in own.names())
        names |= zip(paths, (own.classes[label] for label in own.labels), strict=True)
    return replace(ImageSet.of(Files(list(names), list(names.values()))), bands=images.bands)

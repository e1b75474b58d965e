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
from guess_solo.data.pictures import RGB, Picture, size_of
from guess_solo.data.sources.files import Files, list_images
from guess_solo.data.sources.given import Images, places_in
from guess_solo.data.sources.layouts import held_out_in
from guess_solo.data.sources.trees import expanded, is_tree
from guess_solo.data.splits import check_classes, describe_classes, named_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.neighbours import unit
from guess_solo.messages import log
from guess_solo.presentation.spreadsheet import to_csv
from guess_solo.review.lists import COLUMNS, Lists, Row, lists_of
from guess_solo.review.matching import SIDE, Thumbnails, thumbnail
from guess_solo.review.subject import Subject
from guess_solo.runs.outputs import write_outputs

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

        files = files_in(Path(folder).expanduser())
        lists = Lists(*(getattr(self, name) for name in COLUMNS))
        texts = {
            files[name]: to_csv([COLUMNS[name], *map(dict.values, rows)])
            for name, rows in lists._asdict().items()
        }
        write_outputs(texts | {files[PAGE]: review_page(self._subject, lists)})


def files_in(folder: Path) -> dict[str, Path]:
    return {name: folder / f"{name}.csv" for name in COLUMNS} | {PAGE: folder / PAGE}


def with_labels(
    images: ImageSet, named: Images, data: Images, labels: Data | None, own: Data
) -> tuple[ImageSet, np.ndarray]:
    """The images and the labelled ones, each file once, and whether each is held out.

    `named` and `data` are what the caller gave for `images` and `labels`. `own` is the run's.
    """
    splits = [split for split in named_splits(own.pointing_at(labels)) if split] if labels else []
    if labels:
        check_classes(splits[0], labels)
        log.info("Classes: %s", describe_classes(splits[0].class_counts()))
    if not images.source._file(0) and (data is named or not labels):
        if labels:
            images = replace(images, labels=splits[0].labels, classes=splits[0].classes)
        return images, np.zeros(len(images), bool)
    if not all(split.source._file(0) for split in (images, *splits)):
        raise InputError("Labels are matched by file. For images in memory, give them as data too.")

    paths: dict[str, str] = {}  # A link and its target are one file, under the target's name.
    for path in images.names():
        if (real := os.path.realpath(path)) not in paths or not Path(path).is_symlink():
            paths[real] = path
    reviewed, classes = set(paths), [dict[str, str](), dict[str, str]()]
    for found, split in zip(classes, (split.labelled() for split in splits), strict=False):
        for path, label in zip(split.names(), split.labels, strict=True):
            paths.setdefault(real := os.path.realpath(path), path)
            found[real] = split.classes[label]
    training, others = classes

    held_out = _held_out(paths, reviewed, set(training), named, data, own) | others.keys()
    if held_out := held_out - training.keys():
        count = len(held_out)
        log.info("%d images are held out, and are only checked for copies and outliers.", count)
    files = Files(list(paths.values()), [training.get(real) or others.get(real) for real in paths])
    joined = replace(ImageSet.of(files), bands=images.bands, file_checks=images.file_checks)
    return joined, np.array([real in held_out for real in paths])


def _held_out(
    paths: dict[str, str],
    reviewed: set[str],
    labelled: set[str],
    named: Images,
    data: Images,
    own: Data,
) -> set[str]:
    """The real paths in the held-out splits of the labels, of the run and of the named images."""
    held_out = _within(held_out_in(places_in(data)), paths)
    if not reviewed <= (own_split := _within(own.val_places, paths)):  # Alone, it can be labelled.
        held_out |= own_split
    for place in held_out_in(places_in(named)):
        if (inside := _within([place], paths)).isdisjoint(labelled):
            held_out |= inside
        elif not inside <= held_out:
            log.warning("%s is not held out, as some of your labels lie in it.", place)
    return held_out


def _within(places: list[Path], paths: dict[str, str]) -> set[str]:
    """Of `paths`, which are by their real ones, those that these places hold or list."""
    tables = (place for place in places if place.is_file() and not is_tree(place))
    listed = {os.path.realpath(path) for table in tables for path in list_images(table)}
    folders = {own for place in expanded(places) for own in (place, place.resolve())}
    starts = tuple(f"{folder}{os.sep}" for folder in folders)
    inside = {real for real in paths if real.startswith(starts) or paths[real].startswith(starts)}
    return inside | (listed & paths.keys())


def review_of(
    images: ImageSet, is_held_out: np.ndarray, rows: list[int], features: Tensor, budget: int
) -> Review:
    """`rows` are those of the `images` that have `features`."""
    if len(rows) < 2:
        raise InputError("A review needs two readable images or more.")
    lost = images.select(np.setdiff1d(np.flatnonzero(~is_held_out), rows)).labelled()
    unread = dict(zip(lost.names(), (images.classes[k] for k in lost.labels), strict=True))
    readable = replace(images.select(np.array(rows)), draft_side=DRAFT_SIDE)
    subject = Subject(readable, unit(features), _thumbnails(readable), is_held_out[rows], unread)
    return Review(*lists_of(subject, budget), subject)


def _thumbnails(images: ImageSet) -> Thumbnails:
    def shrunk(picture: Picture) -> tuple[np.ndarray, int]:
        return thumbnail(picture), min(size_of(picture))

    pixels, sides = np.empty((len(images), RGB, SIDE, SIDE), np.uint8), np.empty(len(images), int)
    for row, found in read_each(images, shrunk, "error", torch.get_num_threads()):
        pixels[row], sides[row] = found
    return Thumbnails(torch.from_numpy(pixels), torch.from_numpy(sides))

"""A review of a data set, and its files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from guess_solo.api.loaded import LoadedRun
from guess_solo.data.archives import stamp
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.labels import IN_MEMORY
from guess_solo.data.sources.files import Files, list_images
from guess_solo.data.sources.given import Images, places_in
from guess_solo.data.sources.layouts import held_out_in
from guess_solo.data.sources.trees import expanded, is_tree
from guess_solo.data.splits import (
    check_classes,
    describe_classes,
    named_splits,
)
from guess_solo.errors import InputError
from guess_solo.features.encoder import Features, SavedFeatures
from guess_solo.messages import log
from guess_solo.review.collection import Collection
from guess_solo.review.lists import COLUMNS, Lists, Row, lists_of
from guess_solo.runs.outputs import write_outputs
from guess_solo.spreadsheet import to_csv

PAGE = "review.html"


@dataclass(frozen=True)
class Review:
    """Each list holds a dict for each row of its CSV."""

    to_label: list[Row]
    suspect_labels: list[Row]
    duplicates: list[Row]
    outliers: list[Row]
    _collection: Collection = field(repr=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """As the four CSV files and `review.html`."""
        from guess_solo.review.page import review_page

        files = files_in(Path(folder).expanduser())
        lists = Lists(*(getattr(self, name) for name in COLUMNS))
        texts = {
            files[name]: to_csv([COLUMNS[name], *map(dict.values, rows)])
            for name, rows in lists._asdict().items()
        }
        write_outputs(texts | {files[PAGE]: review_page(self._collection, lists)})


def files_in(folder: Path) -> dict[str, Path]:
    return {name: folder / f"{name}.csv" for name in COLUMNS} | {PAGE: folder / PAGE}


class Labelled(NamedTuple):
    """The labelled images of a review, and the places of those that are held out."""

    train: ImageSet | None = None
    held_out: ImageSet | None = None
    held_out_places: Sequence[Path] = ()
    saved: SavedFeatures | None = None


def review(loaded: LoadedRun, images: Images, data: Images, budget: int) -> Review:
    """Review `images`, with the labels of `data` or else the run's own."""
    named, labelled = _each_file_once(loaded.images(images)), _labelled(loaded, data)
    found = loaded.embed(named)
    splits = [
        loaded.encoder.embed(s, labelled.saved) for s in labelled[:2] if isinstance(s, ImageSet)
    ]
    classes, rows = splits[0].images.classes if splits else [], _Rows(found)
    if classes:
        log.info("Classes: %s", describe_classes(splits[0].images.class_counts()))
    for number, split in enumerate(splits):
        rows.label(split, is_held_out=number > 0)

    order = np.argsort(rows.is_gone, kind="stable")
    present = order[: rows.is_gone.count(False)]
    if len(present) < 2:
        raise InputError("A review needs two readable images or more.")
    labels, is_held_out = np.array(rows.labels), np.array(rows.is_held_out)
    shown = replace(found.images, labels=labels[present], classes=classes)
    if named.has_files:
        paths = [rows.paths[row] for row in present]
        shown = replace(shown, source=Files(paths), rows=np.arange(len(paths)))
        taught = {rows.keys[row] for row in np.flatnonzero((labels >= 0) & ~is_held_out)}
        places = [*labelled.held_out_places], places_in(images), loaded.cfg.data.val_places
        real = dict(zip(rows.keys, rows.paths, strict=True))
        apart = _held_out(real, set(rows.keys[: len(found.images)]), taught, *places) - taught
        is_held_out |= np.array([key in apart for key in rows.keys])
    if count := is_held_out[present].sum():
        log.info("%d images are held out, and are only checked for copies and outliers.", count)

    unread = dict(_files_labels(labelled.train)) if labelled.train else {}
    for path in (rows.paths[row] for row in present):
        unread.pop(path, None)
    collection = Collection(
        shown,
        torch.cat(rows.features, dim=1)[:, order],
        torch.from_numpy(np.where(is_held_out, UNLABELLED, labels)[order]),
        [rows.digests[row] for row in order],
        is_held_out[present],
        {path: name for path, name in unread.items() if path not in rows.matched},
        loaded.store,
        f"{[*loaded.encoder.parts]} {loaded.encoder.fingerprints} {loaded.encoder.way_of(named)}",
    )
    return Review(*lists_of(collection, loaded.head, budget), collection)


class _Rows:
    """The reviewed images, and then the labelled ones that are not among them."""

    def __init__(self, found: Features) -> None:
        count, self.has_files = len(found.images), found.images.has_files
        self.paths, self.keys, self.digests = found.images.names(), _keys(found), [*found.digests]
        self.labels, self.features = [UNLABELLED] * count, [found.vectors]
        self.is_held_out, self.is_gone = [False] * count, [False] * count
        self.matched: set[str] = set()
        """The labelled paths whose image has been found, be it under another name."""

    def label(self, split: Features, is_held_out: bool) -> None:
        """An image that is no longer at its path gives its label to one of the same content."""
        rows, added = {key: row for row, key in enumerate(self.keys)}, []
        unlabelled = (row for row, label in enumerate(self.labels) if label == UNLABELLED)
        by_content = {self.digests[row]: row for row in unlabelled}
        entries = zip(split.images.names(), _keys(split), split.digests, strict=True)
        for index, (path, key, digest) in enumerate(entries):
            is_file = self.has_files and split.images.has_files and bool(stamp(Path(path)))
            if (row := rows.get(key, None if is_file else by_content.get(digest))) is None:
                row = rows[key] = len(self.paths)
                added.append(index)
                self._add(path, key, digest, is_gone=not is_file)
            else:
                self.matched.add(path)
            if self.labels[row] == UNLABELLED:
                self.labels[row], self.is_held_out[row] = split.images.labels[index], is_held_out
        self.features.append(split.vectors[:, added])

    def _add(self, path: str, key: str, digest: bytes, is_gone: bool) -> None:
        self.paths.append(path)
        self.keys.append(key)
        self.digests.append(digest)
        self.labels.append(UNLABELLED)
        self.is_held_out.append(False)
        self.is_gone.append(is_gone)


def _keys(features: Features) -> list[str]:
    """What tells images apart: a file's real path, or else its number and its content."""
    names = features.images.names()
    if features.images.has_files:
        return list(map(os.path.realpath, names))
    return [f"{name} {digest.hex()}" for name, digest in zip(names, features.digests, strict=True)]


def _files_labels(images: ImageSet) -> Iterator[tuple[str, str]]:
    for path, label in zip(images.names(), images.labels, strict=True) if images.has_files else ():
        if not path.startswith(IN_MEMORY):
            yield path, images.classes[label]


def _each_file_once(images: ImageSet) -> ImageSet:
    """A link and its target are one file, under the target's name."""
    if not images.has_files:
        return images
    rows: dict[str, int] = {}
    for row, path in enumerate(images.names()):
        if (real := os.path.realpath(path)) not in rows or not Path(path).is_symlink():
            rows[real] = row
    return images.select(np.array(list(rows.values())))


def _labelled(loaded: LoadedRun, data: Images) -> Labelled:
    """Those of `data`, or else those of the run's classifier."""
    named, settings = loaded.labelled(data), loaded.cfg.data
    stored = loaded.updater.stored(is_needed=not named)
    saved = stored.labels.features if stored else None
    if named:
        train, held_out = named_splits(settings.pointing_at(named))
        check_classes(train, named)
        splits = (split.labelled() or None if split else None for split in (train, held_out))
        return Labelled(next(splits), next(splits), held_out_in(places_in(data)), saved)

    if not stored or not stored.labels.entries:
        if stored and stored.labels.is_followed:
            log.warning("The run holds no copy of its labels, so name them with --data.")
        return Labelled()
    labels, train = stored.labels.refreshed(settings, loaded.run.path, loaded.store)
    source = labels.data
    check_classes(train, source)
    log.info("The labels are the run's own, from %s.", source.place)
    return Labelled(train.labelled() or None, None, source.val_places, labels.features)


def _held_out(
    paths: dict[str, str],
    reviewed: set[str],
    labelled: set[str],
    of_the_labels: list[Path],
    named: list[Path],
    of_the_run: list[Path],
) -> set[str]:
    """The real paths in the held-out splits of the labels, of the `named` images and of the run."""
    held_out: set[str] = set()
    for places in (of_the_labels, of_the_run):
        if not reviewed <= (inside := _within(places, paths)):  # Alone, it can be labelled.
            held_out |= inside
    for place in held_out_in(named):
        if (inside := _within([place], paths)).isdisjoint(labelled):
            held_out |= inside
        elif not inside <= held_out:
            log.warning("%s is not held out, as some of your labels lie in it.", place)
    return held_out


def _within(places: list[Path], paths: dict[str, str]) -> set[str]:
    """Of `paths`, which are by their real ones, those that these places hold or list."""
    tables = (place for place in places if place.is_file() and not is_tree(place))
    listed = {os.path.realpath(path) for table in tables for path in list_images(table)}
    folders = {path for place in expanded(places) for path in (place, place.resolve())}
    starts = tuple(f"{folder}{os.sep}" for folder in folders)
    inside = {real for real in paths if real.startswith(starts) or paths[real].startswith(starts)}
    return inside | (listed & paths.keys())

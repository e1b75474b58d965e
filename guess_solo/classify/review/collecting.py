"""Gathers the images of a review or of a session, with their labels and which are held out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.review.collection import Collection
from guess_solo.classify.review.rows import FeatureRows
from guess_solo.data.archives import stamp
from guess_solo.data.classes import Classes
from guess_solo.data.finding import real_paths
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.sources.files import Files, held_out_by_table, list_images
from guess_solo.data.sources.given import Images, places_in
from guess_solo.data.sources.layouts import held_out_in
from guess_solo.data.sources.split_names import HELD_OUT_NAMES, split_named
from guess_solo.data.sources.trees import expanded, is_table
from guess_solo.data.splits import (
    check_classes,
    describe_classes,
    named_splits,
)
from guess_solo.errors import InputError
from guess_solo.features.encoder import Features, SavedFeatures
from guess_solo.messages import log


class Labelled(NamedTuple):
    """The labelled images of a review, and the places of those that are held out."""

    train: ImageSet | None = None
    held_out: ImageSet | None = None
    held_out_places: Sequence[Path] = ()
    saved: SavedFeatures | None = None
    is_literal: bool = False


@dataclass(slots=True)
class _Image:
    """An image that is under review, or is labelled, or both."""

    path: str
    key: str
    digest: bytes
    features: Tensor | None = None
    """Set only for a labelled image that is not among the reviewed ones."""
    is_gone: bool = False
    """Whether only its features are at hand."""
    label: int = UNLABELLED
    is_held_out: bool = False
    is_check: bool = False


def collect(
    loaded: LoadedRun, images: Images, data: Images, has_own_labels: bool = True
) -> Collection:
    """Embed `images`, and join them with the labels of `data`.

    Without `data`, the run's labels are used if `has_own_labels` is true.
    """
    named = _each_file_once(loaded.images(images))
    labelled = _labelled(loaded, data) if has_own_labels or data else Labelled()
    splits = [*labelled.held_out_places, *loaded.cfg.data.val_places]
    if named.has_files and _is_a_split_alone(named, splits, places_in(images), labelled.train):
        # It may be labelled, but those labels must not be saved among the run's own.
        labelled = Labelled() if data is None else labelled
        splits = list(labelled.held_out_places)
    encoder = loaded.encoder
    found = FeatureRows(encoder, named, loaded.embed_in_parts(named))
    rows = _images(found.images, found.digests)
    classes = labelled.train.classes if labelled.train else []
    for split in filter(None, [labelled.train, labelled.held_out]):
        features = encoder.embed(split, labelled.saved)
        _label(rows, features, named.has_files, is_held_out=split is labelled.held_out)
        if split is labelled.train:
            counts = Classes.of(classes, labelled.is_literal).counts(features.images.labels)
            log.info("Classes: %s", describe_classes(counts))
    if named.has_files:
        _hold_out(rows, splits, places_in(images))

    rows.sort(key=lambda row: row.is_gone)
    for row in rows:
        if row.features is not None:
            found.add(row.features)
    if len(present := [row for row in rows if not row.is_gone]) < 2:
        raise InputError("A review needs two readable images or more.")
    if count := sum(row.is_held_out for row in present):
        log.info("%d images are held out, and are only checked for copies and outliers.", count)
    shown = replace(found.images, labels=np.array([row.label for row in present]), classes=classes)
    if named.has_files:
        files = Files([row.path for row in present])
        shown = replace(shown, source=files, rows=np.arange(len(files)))
    return Collection(
        shown,
        found,
        torch.tensor([UNLABELLED if row.is_held_out else row.label for row in rows]),
        [row.digest for row in rows],
        np.array([row.is_held_out for row in present]),
        loaded.store,
        f"{encoder.parts} {encoder.fingerprints} {encoder.settings_key(named)}",
        Classes.of(classes, labelled.is_literal),
        np.array([row.is_check for row in rows]),
    )


def _images(images: ImageSet, digests: list[bytes]) -> list[_Image]:
    """A record for each image, keyed by its real path or, in memory, by number and content."""
    names = images.names()
    if images.has_files:
        return list(map(_Image, names, real_paths(names), digests))
    return [
        _Image(n, f"{n} {digest.hex()}", digest) for n, digest in zip(names, digests, strict=True)
    ]


def _label(rows: list[_Image], split: Features, has_files: bool, is_held_out: bool) -> None:
    """Give `rows` the labels of a split, and add those of its images that are not among them.

    An image that is no longer at its path gives its label to one of the same content.
    """
    by_key = {row.key: row for row in rows}
    by_content = {row.digest: row for row in rows if row.label == UNLABELLED}
    notes = split.images.labels.tolist(), split.images.are_checks().tolist()
    images = _images(split.images, split.digests)
    for image, vectors, label, is_check in zip(
        images, split.vectors.unbind(1), *notes, strict=True
    ):
        image.features = vectors
        image.is_gone = not (has_files and split.images.has_files and stamp(Path(image.path)))
        row = by_key.get(image.key) or (by_content.get(image.digest) if image.is_gone else None)
        if not row:
            rows.append(row := by_key.setdefault(image.key, image))
        if row.label == UNLABELLED:
            row.label, row.is_held_out, row.is_check = label, is_held_out, is_check


def _each_file_once(images: ImageSet) -> ImageSet:
    """The images without any link whose target is among them too."""
    if not images.has_files:
        return images
    rows: dict[str, int] = {}
    names = images.names()
    for row, (path, real) in enumerate(zip(names, real_paths(names), strict=True)):
        if real not in rows or not Path(path).is_symlink():
            rows[real] = row
    return images.select(np.array(list(rows.values())))


def _labelled(loaded: LoadedRun, data: Images) -> Labelled:
    """The labelled images of `data`, or else those of the run's classifier."""
    named, settings = loaded.labelled(data), loaded.cfg.data
    stored = loaded.updater.stored(is_needed=not named)
    saved = stored.labels.features if stored else None
    if named:
        train, held_out = named_splits(settings.pointing_at(named))
        check_classes(train, named)
        splits = train.labelled() or None, held_out and held_out.labelled()
        return Labelled(*splits, held_out_in(places_in(data)), saved, named.literal)

    if not stored or not stored.labels.entries:
        if stored and stored.labels.is_followed:
            log.warning("The run holds no copy of its labels, so name them with --data.")
        return Labelled()
    labels, train = stored.labels.refreshed(settings, loaded.run.path, loaded.store)
    source = labels.data
    check_classes(train, source)
    log.info("The labels are the run's own, from %s.", source.place)
    return Labelled(
        train.labelled() or None, None, source.val_places, labels.features, source.literal
    )


def _is_a_split_alone(
    images: ImageSet, splits: list[Path], named: list[Path], train: ImageSet | None
) -> bool:
    """Whether all `images` are held out: by `splits`, or by the names of their `named` folders."""
    folders = [place for place in named if split_named(place.name) in HELD_OUT_NAMES]
    if folders and train and _within(folders, _by_real_path(train)):
        folders = []
    paths = _by_real_path(images)
    return _within([*splits, *folders], paths) == paths.keys()


def _by_real_path(images: ImageSet) -> dict[str, str]:
    return dict(zip(real_paths(names := images.names()), names, strict=True))


def _hold_out(rows: list[_Image], splits: list[Path], named: list[Path]) -> None:
    """Mark the images in the held-out `splits`, and in those that the `named` places hold."""
    paths = {row.key: row.path for row in rows}
    learnt = {row.key for row in rows if row.label != UNLABELLED and not row.is_held_out}
    held_out = _within(splits, paths)
    for place in held_out_in(named):
        if (inside := _within([place], paths)).isdisjoint(learnt):
            held_out |= inside
        elif not inside <= held_out:
            log.warning("%s is not held out, as some of your labels lie in it.", place)
    for row in rows:
        row.is_held_out |= row.key in held_out and row.key not in learnt


def _within(places: list[Path], paths: dict[str, str]) -> set[str]:
    """The real paths, among the keys of `paths`, that these held-out `places` hold or list."""
    listed = set[str]()
    for place in list(places):
        if by_table := held_out_by_table(place):  # The place holds the training images too.
            places = [other for other in places if other != place]
        listed.update(
            map(os.path.realpath, by_table or (list_images(place) if is_table(place) else ()))
        )
    folders = {path for place in expanded(places) for path in (place, place.resolve())}
    starts = tuple(f"{folder}{os.sep}" for folder in folders)
    inside = {real for real in paths if real.startswith(starts) or paths[real].startswith(starts)}
    return inside | (listed & paths.keys())

"""Gathers the images of a review or of the page, with their labels and which are held out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from guess_solo.classify.fitting import tell_of_edits
from guess_solo.classify.loaded import LoadedRun, without_excluded
from guess_solo.classify.review.collection import Collection
from guess_solo.classify.review.rows import FeatureRows
from guess_solo.config.data import Data, Reading
from guess_solo.data.archives import stamp
from guess_solo.data.classes import Classes
from guess_solo.data.finding import real_paths
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.sources.given import Images, places_in
from guess_solo.data.sources.layouts import held_out_files, held_out_in
from guess_solo.data.sources.split_names import HELD_OUT_NAMES, split_named
from guess_solo.data.splits import check_classes, describe_classes, named_splits
from guess_solo.data.table import Row, Table
from guess_solo.errors import InputError
from guess_solo.features.digests import file_digests
from guess_solo.features.encoder import Features, SavedFeatures
from guess_solo.features.store import Store
from guess_solo.messages import log


class ReviewLabels(NamedTuple):
    """What the labels say about a review's images. Paths are real ones."""

    train: ImageSet | None = None
    test: ImageSet | None = None
    held_out: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()
    saved: SavedFeatures | None = None
    data: Data | None = None


@dataclass(slots=True)
class _Member:
    """An image that is under review, or is labelled, or both."""

    row: Row
    key: str
    """A file's real path. In memory, the image's number and content."""
    digest: bytes
    features: torch.Tensor | None = None
    """Set only for a labelled image that is not among the reviewed ones."""
    is_gone: bool = False
    """Whether only its features are at hand."""
    label: int = UNLABELLED
    is_held_out: bool = False
    is_check: bool = False


def collect(
    loaded: LoadedRun,
    images: Images,
    data: Images | None,
    is_for_labelling: bool = False,
    part: Table | None = None,
) -> Collection:
    """Embed `images`, and join them with the labels of `data` or else of the run's classifier.

    The labelling page has only the labels of `data`, and also shows the excluded images. It
    begins with a `part` of the `images`.
    """
    named = each_file_once(loaded.images(images if part is None else part))
    labelled = _named_labels(loaded, data, is_checked=not is_for_labelling)
    if labelled is None:
        labelled = ReviewLabels() if is_for_labelling else _stored_labels(loaded)
    if not is_for_labelling:
        named, _ = without_excluded(named, labelled.excluded)

    held_out = labelled.held_out | held_out_files(loaded.cfg.data.val_places, Reading())
    if named.has_files and _is_a_split_alone(named, held_out, places_in(images), labelled.train):
        # It may be labelled, but those labels must not be saved among the run's own.
        labelled = ReviewLabels() if data is None else labelled
        held_out = labelled.held_out

    found = FeatureRows(loaded.encoder, named, loaded.embed_in_parts(named))
    members = _members(found.images, found.digests)
    is_literal = bool(labelled.data and labelled.data.literal)
    classes = Classes.of(labelled.train.classes if labelled.train else [], is_literal)
    encoder = loaded.encoder.for_a_sample() if is_for_labelling else loaded.encoder
    store = loaded.store if named.has_files else None
    if is_for_labelling and labelled.train:
        is_there = [stamp(name) is not None for name in labelled.train.names()]
        labelled = labelled._replace(train=labelled.train.select(np.array(is_there)))
    if labelled.train:
        features = encoder.embed(labelled.train, labelled.saved)
        _label(members, features, store, is_held_out=False)
        log.info("Classes: %s", describe_classes(classes.counts(features.images.labels)))
    if labelled.test:
        _label(members, encoder.embed(labelled.test), store, is_held_out=True)
    if named.has_files:
        _hold_out(members, held_out, places_in(images), Reading.of(loaded.overrides))

    members.sort(key=lambda member: member.is_gone)
    for member in members:
        if member.features is not None:
            found.add(member.features)
    present = [member for member in members if not member.is_gone]
    if len(present) < 2:
        raise InputError("A review needs two readable images or more.")
    if count := sum(member.is_held_out for member in present):
        log.info("%d images are held out, and are only checked for copies and outliers.", count)

    shown = replace(
        found.images,
        labels=np.array([member.label for member in present]),
        classes=labelled.train.classes if labelled.train else [],
    )
    if named.has_files:
        table = Table([member.row for member in present])
        shown = replace(shown, source=table, rows=np.arange(len(table)))
    return Collection(
        images=shown,
        features=found,
        labels=torch.tensor([UNLABELLED if m.is_held_out else m.label for m in members]),
        digests=[member.digest for member in members],
        is_held_out=np.array([member.is_held_out for member in present]),
        store=loaded.store,
        encoder=f"{encoder.parts} {encoder.fingerprints} {encoder.settings_key(named)}",
        classes=classes,
        is_check=np.array([member.is_check for member in members]),
        groups=np.array([member.row.group for member in members], str),
        is_confirmed=np.array([member.row.is_confirmed for member in members]),
        table=labelled.data,
    )


def _named_labels(loaded: LoadedRun, data: Images | None, is_checked: bool) -> ReviewLabels | None:
    named = loaded.labelled(data)
    if not named:
        return None
    train, test = named_splits(loaded.cfg.data.pointing_at(named))
    if is_checked:  # The page is where doubtful classes are mended.
        check_classes(train, named)
    tables = [split.table for split in (train, test) if split and split.table]
    rows = [row for table in tables for row in (*table.rows, *table.held_out)]
    held_out = held_out_files(held_out_in(places_in(data)), named.reading)
    held_out.update(real_paths(row.path for row in rows if row.is_held_out))
    return ReviewLabels(
        train=train.labelled(),
        test=test.labelled() if test else None,
        held_out=frozenset(held_out),
        excluded=frozenset(row.path for row in rows if row.is_excluded),
        data=named,
    )


def _stored_labels(loaded: LoadedRun) -> ReviewLabels:
    stored = loaded.stored_classifier()
    if not stored or stored.labels.data.is_published:
        return ReviewLabels()
    labels = stored.labels
    if not labels.table():
        log.warning("The run holds no copy of its labels, so name them with --data.")
        return ReviewLabels()
    log.info("The labels are the run's own, from %s.", labels.data.place)
    tell_of_edits(loaded, labels)
    held_out = held_out_files(labels.data.val_places, labels.data.reading)
    return ReviewLabels(
        train=ImageSet.for_run(labels.table(), loaded.cfg.data),
        held_out=frozenset(held_out).union(real_paths(labels.held_out())),
        excluded=frozenset(labels.excluded()),
        saved=labels.features,
        data=labels.data,
    )


def _members(images: ImageSet, digests: list[bytes]) -> list[_Member]:
    assert images.table
    rows, names = [images.table.rows[row] for row in images.rows], images.names()
    if images.has_files:
        keys = real_paths(names)
    else:
        keys = [f"{name} {digest.hex()}" for name, digest in zip(names, digests, strict=True)]
    return list(map(_Member, rows, keys, digests))


def _label(members: list[_Member], split: Features, store: Store | None, is_held_out: bool) -> None:
    """Give `members` the labels of a split, and add those of its images that are not among them.

    An image that is no longer at its path gives its label to one of the same content. The
    `store` of digests is None if the reviewed images are no files.
    """
    now: list[bytes | None] = [None] * len(split.digests)
    if store and split.images.has_files:
        now = [digest for digest, _ in file_digests(split.images.names(), store)]
    by_key = {member.key: member for member in members}
    by_content = {member.digest: member for member in members if member.label == UNLABELLED}
    labels, are_checks = split.images.labels.tolist(), split.images.are_checks().tolist()
    for index, image in enumerate(_members(split.images, split.digests)):
        member = by_key.get(image.key)
        if not member or member.digest != image.digest:
            image.is_gone = now[index] != image.digest
            member = by_content.get(image.digest) if image.is_gone else None
        if not member:
            member, image.features = image, split.vectors[:, index]
            image.row = image.row._replace(line=None, listed_as="")
            members.append(image)
            by_key.setdefault(image.key, image)
        if member.label == UNLABELLED:
            member.label, member.is_check = labels[index], are_checks[index]
            member.is_held_out = is_held_out
            group = image.row.group or member.row.group
            member.row = member.row._replace(
                group=group, is_confirmed=image.row.is_confirmed, points=image.row.points
            )


def each_file_once(images: ImageSet) -> ImageSet:
    """The images without any link whose target is among them too."""
    if not images.has_files:
        return images
    rows: dict[str, int] = {}
    names = images.names()
    for row, (path, real) in enumerate(zip(names, real_paths(names), strict=True)):
        if real not in rows or not Path(path).is_symlink():
            rows[real] = row
    return images.select(np.array(list(rows.values())))


def _is_a_split_alone(
    images: ImageSet, held_out: frozenset[str], named: list[Path], train: ImageSet | None
) -> bool:
    """Whether all `images` are `held_out`, or lie in `named` folders such as `test`."""
    folders = [place for place in named if split_named(place.name) in HELD_OUT_NAMES]
    in_folders = held_out_files(folders, Reading())
    if train and not in_folders.isdisjoint(real_paths(train.names())):
        in_folders = set()
    return (held_out | in_folders).issuperset(real_paths(images.names()))


def _hold_out(
    members: list[_Member], held_out: frozenset[str], named: list[Path], reading: Reading
) -> None:
    """Mark the `held_out` images, and those of the splits inside the `named` places."""
    learnt = {m.key for m in members if m.label != UNLABELLED and not m.is_held_out}
    for place in held_out_in(named):
        inside = held_out_files([place], reading)
        if inside.isdisjoint(learnt):
            held_out |= inside
        elif not inside <= held_out:
            log.warning("%s is not held out, as some of your labels lie in it.", place)
    for member in members:
        member.is_held_out |= member.key in held_out and member.key not in learnt

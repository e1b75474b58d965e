"""Turns the `data` section into training images and held-out ones."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from guess_solo.config.bands import Bands
from guess_solo.config.data import Data, describe_places
from guess_solo.data.classes import Classes, classes_of
from guess_solo.data.image_set import ImageSet, classes_in
from guess_solo.data.labels import YES, check_labels, check_spellings
from guess_solo.data.overlap import shared_orbits
from guess_solo.data.sources import published
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.class_folders import check_class_folders, check_lone_folder
from guess_solo.data.sources.given import labelled
from guess_solo.data.sources.once import reading_once
from guess_solo.data.sources.places import read_places
from guess_solo.data.table import Table
from guess_solo.data.tiles import tiled
from guess_solo.errors import InputError, NoLabels, Question, TooManySkipped

HELD_OUT_SHARE = 0.2

Splits = tuple[ImageSet, ImageSet | None]


def load_splits(data: Data) -> Splits:
    """The training images and, if the config names any, the held-out ones."""
    return with_validation(named_splits(data), data)


def with_validation(splits: Splits, data: Data) -> Splits:
    return splits[0].split(data.val_fraction) if data.val_fraction else splits


@reading_once()
def named_splits(data: Data) -> Splits:
    """The two splits as the sources give them, before `data.val_fraction` is cut."""
    try:
        first, second = _sources(data)
    except InputError as error:
        if data.dataset not in published.INSTRUCTIONS:
            raise
        raise InputError(f"{error} {published.INSTRUCTIONS[data.dataset]}") from error
    if first.channels != data.channels and not data.bands:
        raise InputError(
            f"The images of {data.place} have {first.channels} channel(s), "
            f"and the network takes {data.channels}."
        )

    classes = classes_in(first)
    theirs = [] if second is None else classes_in(second)
    if second is None or not (classes or theirs):
        return _training_images(first, classes, data), None

    place = describe_places(data.val_path) or "the held-out split"
    if not theirs:
        _check_table(second, data)
        raise InputError(f"The held-out images in {place} need labels, or one folder a class.")
    known, asked = (Classes.of(labels, data.literal).names for labels in (classes, theirs))
    # Held-out orbits may show other people or things, and beside good images there are faults.
    is_open = (data.orbits == "files" and classes) or (len(known) == 1 and known[0] in asked)
    if not is_open and (unknown := sorted(set(asked) - set(known))):
        _check_table(first, data)
        _check_table(second, data)
        raise InputError(f"{place} has classes that the training set lacks: {', '.join(unknown)}.")

    both = list(dict.fromkeys([*classes, *theirs]))
    train, held_out = _training_images(first, both, data), _images(second, both, data)
    if shared := shared_orbits(train, held_out):
        raise InputError(
            f"{data.place} and {place} share {shared}. Keep each orbit in one split, or rename "
            "those that only share a name."
        )
    return train, held_out


def _images(source: Source, classes: list[str], data: Data) -> ImageSet:
    images = ImageSet.of(source, classes, has_orbits=data.orbits == "files")
    return replace(images, centre=data.centre, bands=data.bands, file_checks=data.file_checks)


def _training_images(source: Source, classes: list[str], data: Data) -> ImageSet:
    images = _images(source, classes, data)
    for share in data.set_aside:
        images, _ = images.split(share)
    return images


def ask_about_labels(images: ImageSet, data: Data) -> None:
    """Before a new run: ask which column of its table the online probe is to learn."""
    doubt = images.table.doubt if images.table else None
    if isinstance(doubt, Question) and not data.no_labels:
        text = f"{doubt.text} To train without labels, set data.no_labels=true."
        raise Question(text, doubt.key, doubt.choices)


def check_class_spellings(images: ImageSet, data: Data) -> None:
    """Refuse two spellings of a class, between which an online probe would split its images."""
    if data.dataset == "custom" and not data.literal:
        check_spellings(dict.fromkeys(images.classes, data.place), "class")


def check_classes(images: ImageSet, data: Data) -> None:
    """Refuse labels that may not be classes. It is called only where they are used."""
    check_no_label_is_lost(images, data)
    table = images.table
    if not table or data.reading.literal or table.classes is not None:
        return
    counts = class_counts(images, data)
    lines: dict[str, str] = {}  # Where each class first stands in a table.
    listed = (row for row in table.rows if row.line and row.label)
    for row in sorted(listed, key=lambda row: row.line.number if row.line else 0):
        for name in classes_of(row.label):
            if name in counts and name not in lines:
                lines[name] = row.place
    check_labels(lines | {name: data.place for name in counts if name not in lines}, counts)

    present = [name for name, count in counts.items() if count]
    if len(present) == 1 and data.orbits != "files":
        check_lone_folder(table, present[0], is_confirmed=bool(data.val_path))
        if present[0].casefold() in YES:
            raise InputError(
                f"{present[0]} is the only label of {data.place}. If an empty cell means no, write "
                "0 in it. If these are the good images, call them good."
            )


def check_no_label_is_lost(images: ImageSet | None, data: Data) -> None:
    """Refuse a split whose labels could not all be read, before it is learnt or scored."""
    if images is not None:
        _check_table(images.source, data)


def _check_table(source: Source, data: Data) -> None:
    if isinstance(source, Table):
        if source.doubt:
            raise source.doubt
        if source.class_folders and not data.reading.literal and data.orbits != "files":
            check_class_folders(source)


def has_only_folders(images: ImageSet, data: Data) -> bool:
    """Whether a run has nothing for labels but folders, which nobody has said are classes.

    Held-out images in folders of the same names say so.
    """
    return (
        data.no_labels and bool(images.table and images.table.class_folders) and not data.val_path
    )


def class_counts(images: ImageSet, data: Data) -> dict[str, int]:
    """Each class's number of images. An image with several classes counts for each."""
    return Classes.of(images.classes, data.literal).counts(images.labels)


def has_one_class(images: ImageSet, data: Data) -> bool:
    """Whether the labels show only what is normal."""
    present = [name for name, count in class_counts(images, data).items() if count]
    return len(present) == 1 and not has_only_folders(images, data)


def labelled_only(images: ImageSet, data: Data, least: int = 2) -> ImageSet:
    """The labelled images. They are refused unless they show at `least` this many classes."""
    hint = "Name labelled images with --data FOLDER_OR_CSV."
    count = sum(map(bool, class_counts(images, data).values()))
    if count < least:
        check_no_label_is_lost(images, data)
        raise NoLabels(
            f"A classifier needs two classes or more, and {data.place} has {count}. {hint}"
        )
    if has_only_folders(images, data):
        raise NoLabels(
            f"The run has no labels: the folders of {data.place}, such as {images.classes[0]}, "
            f"were not given as classes. {hint}"
        )
    check_classes(images, data)
    return images.labelled()


def check_each_class(images: ImageSet, data: Data) -> None:
    """Before long work: refuse a class of which no file can be opened."""

    def opens(index: int) -> bool:
        any_bands = Bands(count=1, frames="first")  # A count settles which axis holds the bands.
        try:
            images.source._raw(int(images.rows[index]), any_bands)
        except InputError:
            return False
        return True

    counts = {}
    for label, name in enumerate(images.classes):
        counts[name] = int(any(map(opens, np.flatnonzero(images.labels == label).tolist())))
    check_read(images, counts, data.place)


@contextlib.contextmanager
def naming_lost_classes(images: ImageSet, data: Data) -> Iterator[None]:
    """If too many of these images cannot be read, first say whether a whole class is lost."""
    try:
        yield
    except TooManySkipped:
        check_each_class(images, data)
        raise


def check_read(listed: ImageSet, left: Mapping[str, int], place: str) -> None:
    """Refuse to go on without a class of which no image is `left` after reading."""
    counts = listed.class_counts()
    kept = {name for label, count in left.items() if count for name in classes_of(label)}
    for label, name in enumerate(listed.classes):
        if counts[name] and not kept.issuperset(classes_of(name)):
            example = listed.select(listed.labels == label).names()[0]
            raise InputError(
                f"No image of the class {name} can be read in {place}, such as {example}. "
                "Restore them, or remove their labels."
            )


def describe_classes(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.items())


def _sources(data: Data) -> tuple[Source, Source | None]:
    if data.dataset == "digits":
        return published.digits(True), published.digits(False)
    if data.dataset in published.DOWNLOADS:
        [root], [other] = data.train_places, data.val_places or data.train_places
        first = published.download(data.dataset, root, True)
        return first, published.download(data.dataset, other, False)
    if data.dataset == "python" and not data.given:
        raise NoLabels(
            "The images of this run came from Python, and are not stored. Give them again, or "
            "name labelled images with --data FOLDER_OR_CSV."
        )
    given, reading = data.given, data.reading
    table = labelled(given.train, reading) if given else read_places(data.train_places, reading)
    held_out = None
    if data.val_path:
        held_out = read_places(data.val_places, reading).for_scoring()
    elif given and given.held_out is not None:
        held_out = labelled(given.held_out, reading)
    elif given and any(row.is_held_out for row in table.rows):
        held_out = table.for_scoring() if any(table.for_scoring().labels) else None
    if data.tile:  # A file's label is not that of each of its tiles, so nothing is scored.
        return tiled(table.for_training(), data.tile, data.unreadable), None
    return table.for_training(), held_out

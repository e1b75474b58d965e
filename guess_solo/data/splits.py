"""Turns the `data` section into training images and held-out ones."""

import contextlib
import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from guess_solo.config.bands import Bands
from guess_solo.config.data import Data, describe_places
from guess_solo.data.classes import Classes, classes_of
from guess_solo.data.image_set import ImageSet, classes_in
from guess_solo.data.overlap import shared_orbits
from guess_solo.data.sources import published
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.files import files_at
from guess_solo.data.sources.folder_names import GOOD
from guess_solo.data.sources.names import YES, check_labels, check_spellings
from guess_solo.errors import InputError, NoLabels

HELD_OUT_SHARE = 0.2

Splits = tuple[ImageSet, ImageSet | None]


def load_splits(data: Data) -> Splits:
    """The training images and, if the config names any, the held-out ones."""
    return with_validation(named_splits(data), data)


def with_validation(splits: Splits, data: Data) -> Splits:
    return splits[0].split(data.val_fraction) if data.val_fraction else splits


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

    has_orbits, classes = data.orbits == "files", classes_in(first)

    def images_of(source: Source) -> ImageSet:
        images = ImageSet.of(source, classes, has_orbits)
        return replace(images, centre=data.centre, bands=data.bands, file_checks=data.file_checks)

    def training_images() -> ImageSet:
        return functools.reduce(lambda rest, s: rest.split(s)[0], data.set_aside, images_of(first))

    if second is None:
        return training_images(), None
    place, theirs = describe_places(data.val_path) or "the held-out split", classes_in(second)
    if not theirs and not classes:
        return training_images(), None
    if not theirs:
        unlabelled = f"The held-out images in {place} need labels, or one folder a class."
        raise InputError(second._label_fault or unlabelled)
    known, asked = (Classes.of(labels, data.literal).names for labels in (classes, theirs))
    # Held-out orbits may show other people or things, and beside good images there are faults.
    is_open = (has_orbits and classes) or (len(known) == 1 and known[0] in asked)
    if not is_open and (unknown := sorted(set(asked) - set(known))):
        lacking = f"{place} has classes that the training set lacks: {', '.join(unknown)}."
        raise InputError(first._label_fault or lacking)
    classes = list(dict.fromkeys([*classes, *theirs]))
    train, held_out = training_images(), images_of(second)
    if shared := shared_orbits(train, held_out):
        raise InputError(
            f"{data.place} and {place} share {shared}. Keep each orbit in one split, or rename "
            "those that only share a name."
        )
    return train, held_out


def check_class_spellings(images: ImageSet, data: Data) -> None:
    """Refuse two spellings of a class, between which an online probe would split its images."""
    if data.dataset == "custom" and not data.literal:
        check_spellings(dict.fromkeys(images.classes, data.place), "class")


def check_classes(images: ImageSet, data: Data) -> None:
    """Refuse labels that may not be classes. It is called only where they are used."""
    if data.is_published or data.literal or images.source.classes is not None:
        return
    check_no_label_is_lost(images, data)
    _check_lone_folder(images, data)
    counts, places = class_counts(images, data), images.source._label_places.items()
    lines: dict[str, str] = {}
    for label, place in places:
        for name in classes_of(label):
            lines.setdefault(name, place)
    names = dict.fromkeys([*(name for name in lines if name in counts), *counts])
    if "none" not in lines:  # In a table it may be an empty cell, but a folder is made on purpose.
        names.pop("none", None)
    check_labels(
        {name: lines.get(name, data.place) for name in names},
        {name: counts[name] for name in names},
    )


def check_no_label_is_lost(images: ImageSet | None, data: Data) -> None:
    """Refuse a split of which only some labels could be taken, before it is learnt or scored."""
    if images and images.classes and images.source._label_fault and not data.literal:
        raise InputError(images.source._label_fault)


def _check_lone_folder(images: ImageSet, data: Data) -> None:
    """Refuse a single class whose own folders may be the classes that are meant."""
    if len(images.classes) != 1 or not images.source._has_folder_labels or data.orbits == "files":
        return
    [name], folders = images.classes, {Path(path).parent for path in images.labelled().names()}
    if len(folders) > max(1, len(data.train_places)) and not GOOD.fullmatch(name):
        raise InputError(
            f"{data.place} has one class folder, {name}, with further folders in it. If those are "
            f"the classes, name {name} itself. If all its images are good ones, call it good or "
            "set data.literal=true."
        )


def has_only_folders(images: ImageSet, data: Data) -> bool:
    """Whether a run has nothing for labels but folders, which nobody has said are classes.

    Held-out images in folders of the same names say so.
    """
    return data.no_labels and images.source._has_folder_labels and not data.val_path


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
    if (count := sum(map(bool, class_counts(images, data).values()))) < least:
        raise NoLabels(
            f"A classifier needs two classes or more, and {data.place} has "
            f"{count}. {images.source._label_fault or hint}"
        )
    if has_only_folders(images, data):
        raise NoLabels(
            f"The run has no labels: the folders of {data.place}, such as {images.classes[0]}, "
            f"were not given as classes. {hint}"
        )
    check_classes(images, data)
    if len(names := images.classes) == 1 and names[0].casefold() in YES and not data.literal:
        raise InputError(
            f"{names[0]} is the only label of {data.place}. If an empty cell means no, write 0 in "
            "it. If these are the good images, call them good."
        )
    return images.labelled()


def check_each_class(images: ImageSet, data: Data) -> None:
    """Before long work: refuse a class of which no file can be opened."""

    def opens(index: int) -> bool:
        with contextlib.suppress(InputError):  # Any count will do, to settle which axis is bands.
            return (
                images.source._raw(int(images.rows[index]), Bands(count=1, frames="first"))
                is not None
            )
        return False

    members = (
        np.flatnonzero(images.labels == label).tolist() for label in np.unique(images.labels)
    )
    firsts = [index for rows in members for index in itertools.islice(filter(opens, rows), 1)]
    check_read(images, images.select(np.array(firsts, int)).class_counts(), data.place)


def check_read(listed: ImageSet, left: Mapping[str, int], place: str) -> None:
    """Refuse to go on without a class of which no image is `left` after reading."""
    counts = listed.class_counts()
    kept = {name for label, count in left.items() if count for name in classes_of(label)}
    for label, name in enumerate(listed.classes):
        if counts[name] and not kept.issuperset(classes_of(name)):
            example = listed.select(listed.labels == label).names()[0]
            raise InputError(
                f"No image of the class {name} can be read: {place} has {counts[name]}, such as "
                f"{example}. Restore them, or remove their labels."
            )


def describe_classes(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.items())


def _sources(data: Data) -> tuple[Source, Source | None]:
    def files(places: list[Path], is_held_out: bool = False) -> Source:
        literal = data.literal or data.is_published
        return files_at(places, data.orbits == "files", literal, is_held_out)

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
    train, held_out = data.given or (files(data.train_places), None)
    return train, files(data.val_places, is_held_out=True) if data.val_path else held_out

"""The labelled images that a run is scored on."""

import contextlib
import itertools
import logging
from collections.abc import Collection

import numpy as np

from guess_solo.config.bands import Bands
from guess_solo.config.data import Data, describe_places
from guess_solo.config.hardware import count_workers
from guess_solo.config.schema import Config
from guess_solo.data.affine import transformed
from guess_solo.data.image_set import ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.overlap import copies_of, describe_copies
from guess_solo.data.splits import (
    HELD_OUT_SHARE,
    check_classes,
    check_read,
    describe_classes,
    load_splits,
)
from guess_solo.errors import InputError, NoLabels, NothingToScore

log = logging.getLogger(__name__)

KNOWN_SEED, QUERY_SEED = 1, 2
"""Of the transforms of `evaluation.affine`. Training's have 0."""


def labelled_splits(data: Data) -> tuple[ImageSet, ImageSet]:
    """The labelled images to fit the classifiers on, and those to score them on."""
    train, test = listed_splits(data)
    return train, test if data.is_published else _without(test, copies_of(train, test))


def listed_splits(data: Data) -> tuple[ImageSet, ImageSet]:
    """The same, with any images that they share."""
    train, test = load_splits(data)
    train = labelled_only(train, data)
    if test is None:
        share = 100 * HELD_OUT_SHARE
        log.info(
            "No held-out images are named, so the probes hold out %.0f%% of each class.", share
        )
        train, test = train.split(HELD_OUT_SHARE)
    if not len(test.labelled()):
        raise NothingToScore(f"No class in {data.place} has a second image to hold out.")
    if new := len(set(test.labelled().labels) - set(train.labels)):
        log.warning("%d held-out class(es) are unknown to the linear probe and kNN.", new)
    return train, test.labelled()


def _without(test: ImageSet, copies: dict[int, str]) -> ImageSet:
    """Held-out images that were also learnt from would flatter any score."""
    if not copies:
        return test
    shared = f"The training and held-out images share {describe_copies(copies, test)}."
    if len(copies) == len(test):
        raise NothingToScore(f"{shared} That leaves none to score.")
    log.warning("%s Those are not scored.", shared)
    return test.select(np.setdiff1d(np.arange(len(test)), list(copies)))


def can_be_scored(data: Data) -> bool:
    if data.is_published:
        return True
    train, test = load_splits(data)
    if len(train.classes) < 2 or has_only_folders(train, data):
        return False
    return len((test or train.split(HELD_OUT_SHARE)[1]).labelled()) > 0


def read_splits(cfg: Config, seen: Collection[int] = ()) -> tuple[ImageSet, ImageSet]:
    """`seen` are the checksums of images whose labels have trained the network itself."""
    data, (listed, held_out) = cfg.data, labelled_splits(cfg.data)
    if seen:
        sums = {k: held_out.source.checksum(row) for k, row in enumerate(held_out.rows.tolist())}
        names = held_out.names()
        held_out = _without(held_out, {k: names[k] for k in sums if sums[k] in seen})
    train, test = read_split(listed, cfg, KNOWN_SEED), read_split(held_out, cfg, QUERY_SEED)
    counts = train.class_counts()
    if held_out.source is listed.source:  # It was cut from the training images.
        counts = {name: counts[name] + more for name, more in test.class_counts().items()}
    else:
        check_read(held_out, test.class_counts(), describe_places(data.val_path) or data.place)
    check_read(listed, counts, data.place)
    if not data.is_published:
        log.info("Classes: %s", describe_classes(counts))
    return train, test


def has_only_folders(images: ImageSet, data: Data) -> bool:
    """Whether a run has nothing for labels but folders, which nobody has said are classes.

    Held-out images in folders of the same names say so.
    """
    return data.no_labels and images.source._has_folder_labels and not data.val_path


def labelled_only(images: ImageSet, data: Data) -> ImageSet:
    hint = "Name labelled images with --data FOLDER_OR_CSV."
    if len(images.classes) < 2:
        raise NoLabels(
            f"A classifier needs two classes or more, and {data.place} has "
            f"{len(images.classes)}. {images.source._label_fault or hint}"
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
        with contextlib.suppress(InputError):  # Any count will do, to settle which axis is bands.
            return (
                images.source._raw(int(images.rows[index]), Bands(count=1, frames="first"))
                is not None
            )
        return False

    members = (
        np.flatnonzero(images.labels == label).tolist() for label in np.unique(images.labels)
    )
    firsts = [index for own in members for index in itertools.islice(filter(opens, own), 1)]
    check_read(images, images.select(np.array(firsts, int)).class_counts(), data.place)


def read_split(images: ImageSet, cfg: Config, seed: int) -> ImageSet:
    """The readable images, each under a random transform if `evaluation.affine` asks for it."""
    images = take_in(images, cfg.data, count_workers(cfg))
    return transformed(images, cfg.data.affine, seed) if cfg.evaluation.affine else images

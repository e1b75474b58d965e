"""The labelled images that a run is scored on."""

import logging

from guess_solo.config.data import Data
from guess_solo.config.hardware import count_workers
from guess_solo.config.schema import Config
from guess_solo.data.affine import transformed
from guess_solo.data.image_set import ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.overlap import shared_images
from guess_solo.data.splits import HELD_OUT_SHARE, check_classes, load_splits
from guess_solo.errors import NoLabels, NothingToScore

log = logging.getLogger(__name__)

KNOWN_SEED, QUERY_SEED = 1, 2
"""Of the transforms of `evaluation.affine`. Training's have 0."""


def labelled_splits(data: Data) -> tuple[ImageSet, ImageSet]:
    """The labelled images to fit the classifiers on, and those to score them on."""
    train, test = load_splits(data)
    train = labelled_only(train, data)
    if test is None:
        share = 100 * HELD_OUT_SHARE
        log.info(
            "No held-out images are named, so the probes hold out %.0f%% of each class.", share
        )
        train, test = train.split(HELD_OUT_SHARE)
    if not data.is_published and (shared := shared_images(train, test.labelled())):
        log.warning("The training and held-out images share %s. That flatters the scores.", shared)
    if not len(test.labelled()):
        raise NothingToScore(f"No class in {data.place} has a second image to hold out.")
    if new := len(set(test.labelled().labels) - set(train.labels)):
        log.warning("%d held-out class(es) are unknown to the linear probe and kNN.", new)
    return train, test.labelled()


def can_be_scored(data: Data) -> bool:
    if data.is_published:
        return True
    train, test = load_splits(data)
    return len(train.classes) > 1 and len((test or train.split(HELD_OUT_SHARE)[1]).labelled()) > 0


def read_splits(cfg: Config) -> tuple[ImageSet, ImageSet]:
    train, test = labelled_splits(cfg.data)
    return read_split(train, cfg, KNOWN_SEED), read_split(test, cfg, QUERY_SEED)


def labelled_only(images: ImageSet, data: Data) -> ImageSet:
    if len(images.classes) < 2:
        raise NoLabels(
            f"A classifier needs two classes or more, and {data.place} has "
            f"{len(images.classes)}. Name labelled images with --data FOLDER_OR_CSV."
        )
    check_classes(images, data)
    return images.labelled()


def read_split(images: ImageSet, cfg: Config, seed: int) -> ImageSet:
    """The readable images, each under a random transform if `evaluation.affine` asks for it."""
    images = take_in(images, cfg.data, count_workers(cfg))
    return transformed(images, cfg.data.affine, seed) if cfg.evaluation.affine else images

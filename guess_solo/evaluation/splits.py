"""The labelled images that a run is scored on."""

import logging
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from guess_solo.config.data import Data, describe_places
from guess_solo.config.schema import Evaluation
from guess_solo.data.affine import transformed
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.overlap import copies_of, describe_copies
from guess_solo.data.reading import readable
from guess_solo.data.splits import (
    HELD_OUT_SHARE,
    check_no_label_is_lost,
    check_read,
    describe_classes,
    has_only_folders,
    labelled_only,
    load_splits,
    named_splits,
    naming_lost_classes,
)
from guess_solo.errors import NothingToScore
from guess_solo.evaluation.protocols import protocol_logits
from guess_solo.features.encoder import Encoder, SavedFeatures

log = logging.getLogger(__name__)

KNOWN_SEED, QUERY_SEED = 1, 2
"""The seeds of the transforms of `evaluation.affine`. Training's is 0."""


def labelled_splits(data: Data) -> tuple[ImageSet, ImageSet]:
    """The labelled images to fit the classifiers on, and those to score them on."""
    train, test = listed_splits(data)
    return train, test if data.is_published else _without(test, copies_of(train, test))


def listed_splits(data: Data) -> tuple[ImageSet, ImageSet]:
    """As `labelled_splits`, but with any images that the two splits share."""
    train, test = load_splits(data)
    train = labelled_only(train, data)
    check_no_label_is_lost(test, data)
    if test is None:
        train, test = train.split(HELD_OUT_SHARE)
    if not len(test.labelled()):
        raise NothingToScore(f"No class in {data.place} has a second image to hold out.")
    if new := len(set(test.labelled().labels) - set(train.labels)):
        log.warning("%d held-out class(es) are unknown to the linear probe and kNN.", new)
    return train, test.labelled()


def has_held_out(data: Data) -> bool:
    return bool(data.is_published or data.val_path or named_splits(data)[1])


def tell_if_cut(data: Data) -> None:
    if not data.val_fraction and not has_held_out(data):
        share = 100 * HELD_OUT_SHARE
        log.info(
            "No held-out images are named, so the probes hold out %.0f%% of each class.", share
        )


def _without(test: ImageSet, copies: dict[int, str]) -> ImageSet:
    """The held-out images without `copies` of training images, which would flatter a score."""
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


class SplitReader(NamedTuple):
    """Finds the images of a split that can be read, and transforms them if `is_affine`."""

    data: Data
    encoder: Encoder
    is_affine: bool = False
    saved: SavedFeatures | None = None

    def read(self, images: ImageSet, seed: int) -> ImageSet:
        with naming_lost_classes(images, self.data):
            if self.encoder.store and images.has_files and not self.is_affine:
                return self.encoder.embed(images, self.saved).images  # The store keeps the work.
            images = readable(images, self.data, self.encoder.runtime.threads)
        return transformed(images, self.data.affine, seed) if self.is_affine else images

    def splits(self, seen: Collection[int] = ()) -> tuple[ImageSet, ImageSet]:
        """The readable images of both splits.

        Images whose checksums are in `seen` have trained the network, and are not scored.
        """
        data, (listed, held_out) = self.data, labelled_splits(self.data)
        if seen:
            sums = map(held_out.source.checksum, held_out.rows.tolist())
            pairs = enumerate(zip(held_out.names(), sums, strict=True))
            held_out = _without(held_out, {k: name for k, (name, crc) in pairs if crc in seen})
        train, test = self.read(listed, KNOWN_SEED), self.read(held_out, QUERY_SEED)
        counts = train.class_counts()
        if held_out.source is listed.source:  # It was cut from the training images.
            counts = {name: counts[name] + more for name, more in test.class_counts().items()}
        else:
            check_read(held_out, test.class_counts(), describe_places(data.val_path) or data.place)
        check_read(listed, counts, data.place)
        if not data.is_published:
            log.info(
                "Classes: %s",
                describe_classes(Classes.of(list(counts), data.literal).totals(counts.values())),
            )
        return train, test


def protocol_logits_of(
    encoder: Encoder, train: ImageSet, test: ImageSet, settings: Evaluation
) -> dict[str, Tensor]:
    """The linear probe's and kNN's logits for `test`. Both splits must be readable."""
    known, queries = (
        encoder.strict().embed(split).vectors.to(encoder.runtime.device) for split in (train, test)
    )
    labels, classes = torch.from_numpy(train.labels), len(train.classes)
    return protocol_logits(known, labels, queries, classes, settings.probe_epochs, settings.knn_k)

"""The images under review, with what is known of each."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
from torch import Tensor

from guess_solo.classify.examples import DRAFT_SIDE, copy_numbers
from guess_solo.classify.heads.coverage import keys_of
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.review.rows import FeatureRows
from guess_solo.config.data import Data
from guess_solo.data.archives import SUFFIXES
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.pictures import Picture
from guess_solo.data.sources.split_names import split_named, split_within
from guess_solo.data.tiles import neighbourhoods
from guess_solo.errors import InputError
from guess_solo.features.store import Store

VERSION = 1
"""Part of each key that a review leaves in the store. Raise it if such a result changes."""


@dataclass(frozen=True)
class Collection:
    images: ImageSet
    features: FeatureRows
    """A row for each image, and then for each labelled image that is not among them."""
    labels: Tensor
    """For each row of `features`, the class that may be learnt from it, or `UNLABELLED`."""
    digests: list[bytes]
    is_held_out: np.ndarray
    store: Store
    encoder: str
    """What the features depend on, beside the images."""
    classes: Classes
    is_check: np.ndarray
    """For each of the `labels`, whether its image was drawn at random."""
    groups: np.ndarray
    """For each of the `labels`, its image's group."""
    is_confirmed: np.ndarray
    """For each of the `labels`, whether it is no longer to be doubted."""
    table: Data | None
    """Where the labels come from."""

    @cached_property
    def keys(self) -> np.ndarray:
        return keys_of(self.digests)

    def examples(self, features: Tensor) -> Examples:
        """The labelled images, whose `features` are given."""
        labels = self.labels.numpy()
        rows = np.flatnonzero(labels != UNLABELLED)

        def picture(index: int) -> Picture:
            if rows[index] >= len(self.images):
                raise InputError("The image is gone.")
            return self.drafts.picture(rows[index])

        digests = [self.digests[row] for row in rows]
        names = [self.paths[row] if row < len(self.paths) else "" for row in rows]
        return Examples.of(
            features,
            labels[rows],
            self.classes,
            is_check=self.is_check[rows],
            keys=self.keys[rows],
            copies=copy_numbers(features[0], labels[rows], digests, picture, self.store),
            neighbourhoods=neighbourhoods(names),
            groups=self.groups[rows],
        )

    @cached_property
    def rows(self) -> Tensor:
        """The networks' own features of the `images`, centred and of length 1."""
        return self.features.own_of(len(self.images))

    @cached_property
    def paths(self) -> list[str]:
        return self.images.names()

    @cached_property
    def names(self) -> list[str]:
        """Each image's label, or an empty text."""
        return np.array([*self.images.classes, ""])[self.images.labels].tolist()

    @property
    def drafts(self) -> ImageSet:
        """The images, decoded no larger than a review needs."""
        return replace(self.images, draft_side=DRAFT_SIDE)

    def offered(self) -> np.ndarray:
        """The rows that may be labelled or are. A copy of a labelled image has nothing to add."""
        is_labelled = self.labels.numpy() != UNLABELLED
        known = {self.digests[row] for row in np.flatnonzero(is_labelled)}
        is_open = np.array([digest not in known for digest in self.digests])
        is_open[: len(self.images)] &= ~self.is_held_out
        return np.flatnonzero(is_labelled | is_open)

    def remember(self, kind: str, compute: Callable[[], Any]) -> Any:
        """Cache what `compute` finds. It may depend on the images and features, but no label."""
        key = hashlib.sha256(b"".join(self.digests[: len(self.images)])).digest()
        return self.store.remember(f"{kind} {VERSION} {self.encoder}", key, compute)

    def split(self, index: int) -> str:
        """What the nearest folder or shard that is named after a split says, or nothing."""
        for part in reversed(PurePath(self.paths[index]).parts[:-1]):
            split = (split_within if part.endswith(SUFFIXES) else split_named)(part)
            if split and (split != "dev" or self.is_held_out[index]):  # Many a home has a dev.
                return split
        return "held out" if self.is_held_out[index] else ""

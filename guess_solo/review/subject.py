"""The images under review, with what is known of each."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np
import torch
from torch import Tensor

from guess_solo.data.archives import SUFFIXES
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.pictures import size_of
from guess_solo.data.sources.layouts import split_named, split_of_shard
from guess_solo.review.matching import Thumbnails


@dataclass(frozen=True)
class Subject:
    images: ImageSet
    rows: Tensor
    """Their features: see `neighbours.unit`."""
    thumbnails: Thumbnails
    is_held_out: np.ndarray
    unread: dict[str, str]
    """The labels of files that cannot be read, which a saved table must keep."""

    @cached_property
    def paths(self) -> list[str]:
        return self.images.names()

    @property
    def labels(self) -> Tensor:
        """Those that may be learnt from, and -1 for all other images."""
        return torch.from_numpy(np.where(self.is_held_out, UNLABELLED, self.images.labels))

    def area(self, index: int) -> int:
        return math.prod(size_of(replace(self.images, draft_side=None).picture(index)))

    @cached_property
    def names(self) -> list[str]:
        """Each image's class, or nothing."""
        return np.array([*self.images.classes, ""])[self.images.labels].tolist()

    def split(self, index: int) -> str:
        """What the nearest folder or shard that is named after a split says, or nothing."""
        for part in reversed(PurePath(self.paths[index]).parts[:-1]):
            split = (split_of_shard if part.endswith(SUFFIXES) else split_named)(part)
            if split and (split != "dev" or self.is_held_out[index]):  # Many a home has a dev.
                return split
        return "held out" if self.is_held_out[index] else ""

"""The images under review, with what is known of each."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np
import torch
from torch import Tensor

from guess_solo.data.archives import SUFFIXES
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.layouts import split_named, split_of_shard


@dataclass(frozen=True)
class Subject:
    images: ImageSet
    rows: Tensor
    """Their features: see `neighbours.unit`."""
    thumbnails: Tensor
    unread: dict[str, str]
    """The labels of files that cannot be read, which a saved table must keep."""

    @cached_property
    def paths(self) -> list[str]:
        return self.images.names()

    @property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.images.labels)

    @cached_property
    def names(self) -> list[str]:
        """Each image's class, or nothing."""
        return np.array([*self.images.classes, ""])[self.images.labels].tolist()

    def split(self, index: int) -> str:
        """What the nearest folder or shard that is named after a split says, or nothing."""
        for part in reversed(PurePath(self.paths[index]).parts[:-1]):
            if split := (split_of_shard if part.endswith(SUFFIXES) else split_named)(part):
                return split
        return ""

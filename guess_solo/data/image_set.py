"""A set of labelled images, on disk or in memory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from guess_solo.data.images import read_image

UNLABELLED = -1


@dataclass(frozen=True)
class ImageSet:
    """Images, as file paths or as N x H x W x 3 bytes, and their indices into `classes`."""

    images: np.ndarray
    labels: np.ndarray
    classes: list[str]
    centre: float = 1.0
    """The share of an image's shorter side that evaluation looks at."""
    draft_side: int | None = None
    """Files may be decoded smaller than they are, down to this side."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        image, label = self.images[index], int(self.labels[index])
        if self.is_decoded:
            return Image.fromarray(image), label
        return read_image(Path(image), self.draft_side), label

    @property
    def is_decoded(self) -> bool:
        return self.images.dtype == np.uint8

    def select(self, rows: np.ndarray | slice) -> Self:
        return replace(self, images=self.images[rows], labels=self.labels[rows])

    def labelled(self) -> Self:
        return self.select(self.labels != UNLABELLED)

    def sample(self, fraction: float) -> Self:
        """The same random share of every class, on every call."""
        return self.select(self._share_of_each_class(fraction, spare=0))

    def split(self, fraction: float) -> tuple[Self, Self]:
        """The rest, which keeps an image of every class, and a `sample` of the labelled images."""
        is_cut = self._share_of_each_class(fraction, spare=1) & (self.labels != UNLABELLED)
        return self.select(~is_cut), self.select(is_cut)

    def _share_of_each_class(self, fraction: float, spare: int) -> np.ndarray:
        rng, is_chosen = np.random.default_rng(0), np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            count = min(max(1, round(fraction * len(members))), len(members) - spare)
            is_chosen[members[:count]] = True
        return is_chosen

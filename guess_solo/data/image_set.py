"""A set of labelled images, on disk or in memory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from guess_solo.data.images import read_image

UNLABELLED = -1
PER_IMAGE = ("images", "labels", "orbits", "is_canonical", "warps")


@dataclass(frozen=True)
class ImageSet:
    """Images, as file paths or as H x W x 3 bytes, and their indices into `classes`."""

    images: np.ndarray
    labels: np.ndarray
    classes: list[str]
    centre: float = 1.0
    """The share of an image's shorter side that evaluation looks at."""
    draft_side: int | None = None
    """Files may be decoded smaller than they are, down to this side."""
    orbits: np.ndarray | None = None
    """The name of each image's orbit. With None, each image is one."""
    is_canonical: np.ndarray | None = None
    warps: np.ndarray | None = None
    """A transform to apply to each image as it is read: see `affine.random_warps`."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        image, label = self.images[index], int(self.labels[index])
        is_file = isinstance(image, str)
        image = read_image(Path(image), self.draft_side) if is_file else Image.fromarray(image)
        return image if self.warps is None else _warp(image, self.warps[index]), label

    @property
    def is_decoded(self) -> bool:
        """Whether `images` is one N x H x W x 3 array."""
        return self.images.dtype == np.uint8

    def orbit_numbers(self) -> np.ndarray:
        """Each image's orbit, counted from 0 without gaps."""
        if self.orbits is None:
            return np.arange(len(self))
        return np.unique(self.orbits, return_inverse=True)[1]

    def count_orbits(self) -> int:
        return len(np.bincount(self.orbit_numbers()))

    def canonical_rows(self) -> np.ndarray:
        """Each image's canonical one. In an orbit that has none, the first stands in."""
        orbits = self.orbit_numbers()
        rows = np.unique(orbits, return_index=True)[1]
        if self.is_canonical is not None:
            rows[orbits[self.is_canonical]] = np.flatnonzero(self.is_canonical)
        return rows[orbits]

    def select(self, rows: np.ndarray | slice) -> Self:
        columns = {name: getattr(self, name) for name in PER_IMAGE}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})

    def labelled(self) -> Self:
        return self.select(self.labels != UNLABELLED)

    def sample(self, fraction: float) -> Self:
        """The same random share of every class's orbits, on every call."""
        return self.select(self.share_of_each_class(fraction, spare=0))

    def some_orbits(self, count: int) -> Self:
        """The same random ones on every call. A larger count includes a smaller one's."""
        chosen = np.random.default_rng(0).permutation(self.count_orbits())[:count]
        return self.select(np.isin(self.orbit_numbers(), chosen))

    def split(self, fraction: float) -> tuple[Self, Self]:
        """The rest, which keeps an orbit of every class, and a `sample` of the labelled images."""
        is_cut = self.share_of_each_class(fraction, spare=1) & (self.labels != UNLABELLED)
        return self.select(~is_cut), self.select(is_cut)

    def share_of_each_class(self, fraction: float, spare: int, seed: int = 0) -> np.ndarray:
        """Whether each image is in a random share of its class's orbits that leaves `spare`."""
        rng, orbits = np.random.default_rng(seed), self.orbit_numbers()
        is_chosen = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = rng.permutation(np.unique(orbits[self.labels == label]))
            count = min(max(1, round(fraction * len(members))), len(members) - spare)
            is_chosen[members[:count]] = True
        return is_chosen[orbits]


def _warp(image: Image.Image, warp: np.ndarray) -> Image.Image:
    centre, matrix = np.array(image.size) / 2, warp[:, :2]
    offset = centre - matrix @ centre + warp[:, 2] * min(image.size)
    values = np.column_stack([matrix, offset]).ravel().tolist()
    return image.transform(image.size, Image.Transform.AFFINE, values, Image.Resampling.BILINEAR)

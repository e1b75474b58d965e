"""Augmented views for training, and plain images for evaluation.

A stream is a seed's sequence of batches. It depends on the seed and the epoch alone, so it is the
same for any number of workers or ranks, after a resume, and in whichever block reads it.
"""

import math
import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from guess_solo.data.image_set import ImageSet
from guess_solo.data.members import Members
from guess_solo.data.options import View
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.host.transforms import view_transform

ASPECT_RATIOS = (3 / 4, 4 / 3)
"""Of a random crop, as solo-learn fixes them."""

Draw = tuple[int, int]
"""An image's index, and the seed of its views."""

Sample = tuple[int, list[Tensor], int]
"""As solo-learn's methods take it: index, views, label. With orbits, the index is the orbit's."""


class Streams(Sampler[Draw]):
    """One rank's share of the streams of `seeds`, which take turns batch by batch.

    A stream passes over the `size` images again and again. An epoch is one pass, or `epoch_size`
    draws, less any incomplete last batch.
    """

    def __init__(
        self,
        size: int,
        seeds: Sequence[int],
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        epoch_size: int | None = None,
    ) -> None:
        self.size, self.seeds, self.rank, self.epoch_size = size, seeds, rank, epoch_size or size
        self.shape = (self.epoch_size // (batch_size * world_size), world_size, batch_size)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        steps, _, batch_size = self.shape
        return len(self.seeds) * steps * batch_size

    def __iter__(self) -> Iterator[Draw]:
        draws = np.stack([self._stream(seed) for seed in self.seeds], axis=1).reshape(-1, 2)
        return ((int(index), int(seed)) for index, seed in draws)

    def _stream(self, seed: int) -> np.ndarray:
        first, skipped = divmod(self.epoch * self.epoch_size, self.size)
        count = math.ceil((skipped + self.epoch_size) / self.size)
        draws = np.concatenate([self._pass(seed, first + later) for later in range(count)])
        return draws[skipped:][: np.prod(self.shape)].reshape(*self.shape, 2)[:, self.rank]

    def _pass(self, seed: int, number: int) -> np.ndarray:
        rng = np.random.default_rng([seed, number])
        return np.stack([rng.permutation(self.size), rng.integers(2**32, size=self.size)], axis=1)


class AugmentedViews(Dataset[Sample]):
    """solo-learn's views of each drawn image, or of members of its orbit."""

    def __init__(
        self, images: ImageSet, augmentations: Sequence[View], with_canonical: bool = False
    ) -> None:
        self.images, self.members = images, Members(images, augmentations, with_canonical)
        self.transforms = [view_transform([DictConfig(v.model_dump())]) for v in self.members.views]

    def __len__(self) -> int:
        return len(self.images)

    def __getitems__(self, draws: Sequence[Draw]) -> list[Sample]:
        # The transforms use the global generators, which without workers are the model's too.
        state = random.getstate()
        with torch.random.fork_rng(devices=[]):
            samples = [self._sample(index, seed) for index, seed in draws]
        random.setstate(state)
        return samples

    def _sample(self, index: int, seed: int) -> Sample:
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        rows = self.members.rows(index, seed)
        pictures = {row: self.images[row][0] for row in set(rows)}
        views = [make(pictures[row])[0] for make, row in zip(self.transforms, rows, strict=True)]
        return int(self.members.orbits[index]), views, int(self.images.labels[index])


class PlainImages(Dataset[tuple[Tensor, int]]):
    """The central square of each image, at a view's size and with its normalisation."""

    def __init__(self, images: ImageSet, view: View) -> None:
        self.images, self.steps = images, Preprocessing.of(view, images.centre)
        side = self.steps.crop
        self.is_batched = self.steps.resize == side and images.images.shape[1:3] == (side, side)
        """Whether the images are in memory at the right size, which leaves workers idle."""

    def __len__(self) -> int:
        return len(self.images)

    def __getitems__(self, rows: list[int]) -> list[tuple[Tensor, int]]:
        return list(zip(self.batch(rows), self.images.labels[rows].tolist(), strict=True))

    def batch(self, rows: list[int]) -> Tensor:
        if self.is_batched:
            return self.steps.normalise(self.images.images[rows])
        return self.steps.normalise(np.stack([self.steps.square(self.images[r][0]) for r in rows]))


def needed_side(augmentations: Sequence[View]) -> int:
    """The shortest side of an image from which even the smallest crop is not enlarged."""
    return max(
        math.ceil(view.crop_size / math.sqrt(view.rrc.crop_min_scale * ASPECT_RATIOS[0]))
        for view in augmentations
    )

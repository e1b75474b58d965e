"""Augmented views, made an image at a time."""

import math
import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from guess_solo.config.views import View
from guess_solo.data.batched import ASPECT_RATIOS, Dice, augment
from guess_solo.data.image_set import ImageSet
from guess_solo.data.members import Members
from guess_solo.data.pictures import as_tensor
from guess_solo.data.streams import Draw
from guess_solo.models.sizes import sides
from guess_solo.solo.transforms import view_transform

Sample = tuple[int, list[Tensor], int]
"""As solo-learn's methods take it: index, views, label. With orbits, the index is the orbit's."""


class AugmentedViews(Dataset[Sample]):
    """solo-learn's views of each drawn image, or of members of its orbit.

    Its transforms take RGB alone, so other channels get our batched kernels, in batches of one.
    """

    def __init__(
        self, images: ImageSet, augmentations: Sequence[View], with_canonical: bool = False
    ) -> None:
        self.images, self.members = images, Members(images, augmentations, with_canonical)
        self.transforms = [view_transform([view]) for view in self.members.views]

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
        pictures, views = {row: self.images.picture(row) for row in set(rows)}, list[Tensor]()
        dice = Dice([seed], len(rows)) if isinstance(pictures[index], np.ndarray) else None
        for row, view, transform in zip(rows, self.members.views, self.transforms, strict=True):
            if dice:
                views += augment(as_tensor(np.array([pictures[row]])), view, dice)
            else:
                views += transform(pictures[row])  # type: ignore[arg-type]
        return int(self.members.orbits[index]), views, int(self.images.labels[index])


def needed_side(augmentations: Sequence[View]) -> int:
    """The shortest side of an image from which even the smallest crop is not enlarged."""
    return max(
        math.ceil(
            max(sides(view.crop_size)) / math.sqrt(view.rrc.crop_min_scale * ASPECT_RATIOS[0])
        )
        for view in augmentations
    )

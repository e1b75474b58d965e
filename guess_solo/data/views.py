"""Which pipeline makes the views, and solo-learn's own, which takes an image at a time."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from guess_solo.config.data import Pipeline
from guess_solo.config.views import View
from guess_solo.data.batched import Batch, BatchedViews
from guess_solo.data.image_set import ImageSet
from guess_solo.data.randoms import ASPECT_RATIOS
from guess_solo.data.streams import Draw
from guess_solo.data.view_sources import ViewSources
from guess_solo.models.sizes import sides
from guess_solo.solo.transforms import view_transform

Sample = tuple[int, list[Tensor], int]
"""An index, views and a label, as solo-learn's methods take them. With orbits, the orbit's
index."""


class AugmentedViews(Dataset[Sample]):
    """solo-learn's views of each drawn image, or of members of its orbit. It takes RGB alone."""

    def __init__(
        self, images: ImageSet, augmentations: Sequence[View], with_canonical: bool = False
    ) -> None:
        self.images, self.sources = images, ViewSources(images, augmentations, with_canonical)
        self.transforms = [view_transform([view]) for view in self.sources.views]

    def __len__(self) -> int:
        return len(self.images)

    def __getitems__(self, draws: Sequence[Draw]) -> list[Sample]:
        # The transforms use the global generators, which without workers are the model's too.
        state = random.getstate()
        with torch.random.fork_rng(devices=[]):
            samples = [self._sample(index, seed) for index, seed in draws]
        random.setstate(state)
        return samples

    def batch(self, draws: Sequence[Draw]) -> Batch:
        return default_collate(self.__getitems__(draws))

    def _sample(self, index: int, seed: int) -> Sample:
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        rows = self.sources.rows(index, seed)
        pictures: dict[int, Any] = {row: self._picture(row) for row in set(rows)}
        pairs = zip(rows, self.transforms, strict=True)
        views = [view for row, transform in pairs for view in transform(pictures[row])]
        return int(self.sources.orbits[index]), views, int(self.images.labels[index])

    def _picture(self, row: int) -> Any:
        """A picture, squeezed to a square if it is seen whole, as solo-learn's crops miss ends."""
        picture: Any = self.images.picture(row)
        side = math.isqrt(picture.width * picture.height)
        return picture.resize((side, side)) if self.images.centre is None else picture


def views_of(
    images: ImageSet,
    augmentations: Sequence[View],
    pipeline: Pipeline,
    device: torch.device,
    with_canonical: bool = False,
) -> AugmentedViews | BatchedViews:
    wants_solo = pipeline == "solo" or any(view.rand_augment.prob for view in augmentations)
    if wants_solo and not isinstance(images.picture(0), np.ndarray):
        return AugmentedViews(images, augmentations, with_canonical)
    return BatchedViews(images, augmentations, device, with_canonical)


def needed_side(augmentations: Sequence[View]) -> int:
    """The shortest side of an image from which even the smallest crop is not enlarged."""
    return max(
        math.ceil(
            max(sides(view.crop_size)) / math.sqrt(view.rrc.crop_min_scale * ASPECT_RATIOS[0])
        )
        for view in augmentations
    )

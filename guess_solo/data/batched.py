"""Training batches whose views are made on the device, from images in memory or from crops."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from guess_solo.config.views import View
from guess_solo.data.augmenting import augment, send
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import WHITE
from guess_solo.data.randoms import PER_VIEW, ViewRandoms, crop_boxes, seeded_uniform
from guess_solo.data.streams import Draw
from guess_solo.data.view_sources import ViewSources
from guess_solo.data.workers import worker_options
from guess_solo.models.sizes import sides

Batch = tuple[Tensor, list[Tensor], Tensor]
"""Indices, views and labels, as solo-learn's methods take them. With orbits, the orbits'
indices."""

MAX_RESIDENT_SIDE = 256
"""The largest side to keep on the device. Cropping there takes a table that grows with its
square."""


class Drawn(NamedTuple):
    """What a loader hands over: the draws, and any crops for each of `ViewSources.groups`."""

    draws: Tensor
    crops: list[Tensor]


class BatchedViews(Dataset[Drawn]):
    """Makes views a batch at a time. Small images stay on `device`, and workers crop others."""

    def __init__(
        self,
        images: ImageSet,
        augmentations: Sequence[View],
        device: torch.device,
        with_canonical: bool = False,
    ) -> None:
        self.images, self.device = images, device
        self.sources = ViewSources(images, augmentations, with_canonical)
        self.is_whole = images.centre is None
        self.resident: Tensor | None = None
        if (pixels := images.pixels) is not None and max(pixels.shape[1:3]) <= MAX_RESIDENT_SIDE:
            is_whole = np.array_equal(images.rows, np.arange(len(pixels)))
            self.resident = torch.from_numpy(pixels if is_whole else pixels[images.rows]).to(device)

    def __len__(self) -> int:
        return len(self.images)

    def __getitems__(self, draws: Sequence[Draw]) -> Drawn:
        drawn = np.array(draws)
        return Drawn(torch.from_numpy(drawn), self._crops(drawn) if self.resident is None else [])

    def finish(self, drawn: Drawn) -> Batch:
        draws, views = drawn.draws.numpy(), list[Tensor]()
        for group, (view, rows, numbers) in enumerate(self.groups(draws)):
            if self.resident is None:
                crops = drawn.crops[group].to(self.device, non_blocking=self.device.type == "cuda")
                made = augment(crops, np.arange(len(rows)), numbers, view, is_cut=True)
            else:
                made = augment(self.resident, rows, numbers, view, is_whole=self.is_whole)
            views += made.split(len(draws))
        known = [column[draws[:, 0]] for column in (self.sources.orbits, self.images.labels)]
        orbits, labels = send(known, torch.int64, self.device)
        return orbits, views, labels

    def batch(self, draws: Sequence[Draw]) -> Batch:
        return self.finish(self.__getitems__(draws))

    def groups(self, draws: np.ndarray) -> Iterator[tuple[View, np.ndarray, np.ndarray]]:
        """For each setting, the images and the random numbers of its views, view after view."""
        rows = self.sources.all_rows(draws).T
        numbers = seeded_uniform(draws[:, 1], len(rows) * PER_VIEW).reshape(
            len(draws), -1, PER_VIEW
        )
        for view, columns in self.sources.groups:
            yield (
                view,
                rows[columns].ravel(),
                numbers[:, columns].swapaxes(0, 1).reshape(-1, PER_VIEW),
            )

    def _crops(self, draws: np.ndarray) -> list[Tensor]:
        groups = list(self.groups(draws))
        crops: list[list[Any]] = [[None] * len(rows) for _, rows, _ in groups]
        for row in np.unique(np.concatenate([rows for _, rows, _ in groups])):
            image = torch.from_numpy(np.array(self.images.picture(row)))
            for (view, rows, numbers), made in zip(groups, crops, strict=True):
                places = np.flatnonzero(rows == row)
                boxes = crop_boxes(
                    ViewRandoms.of(numbers[places]), view, len(image), image.shape[1], self.is_whole
                )
                for place, (top, left, height, width) in zip(places, boxes.tolist(), strict=True):
                    made[place] = _resized(image[top : top + height, left : left + width], view)
        return [torch.stack(made) for made in crops]


def _resized(image: Tensor, view: View) -> Tensor:
    """An H x W x C image at a view's size. On bytes, torch gives Pillow's result, and faster."""
    planes = image[None].permute(0, 3, 1, 2)
    planes = F.interpolate(planes, sides(view.crop_size), mode="bicubic", antialias=True)
    return (planes.clamp_(0, WHITE) if planes.is_floating_point() else planes)[0].permute(1, 2, 0)


class Loader(DataLoader):
    """Keeps its workers, which start at the first batch, and finishes what they hand over."""

    @classmethod
    def of(cls, views: Dataset, batch_size: int, sampler: Any, workers: int, pin: bool) -> "Loader":
        is_batched = isinstance(views, BatchedViews)
        if isinstance(views, BatchedViews) and views.resident is not None:
            workers, pin = 0, False
        options = worker_options(views, workers)
        return cls(
            views,
            batch_size,
            sampler=sampler,
            collate_fn=Drawn._make if is_batched else None,
            pin_memory=pin,
            persistent_workers=options["num_workers"] > 0,
            generator=torch.Generator(),  # Or its start would draw from the model's.
            **options,
        )

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        for batch in super().__iter__():
            yield self.dataset.finish(batch) if isinstance(self.dataset, BatchedViews) else batch

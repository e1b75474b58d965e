"""Data loaders, and the data module that hands them to Lightning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Sampler

from guess_solo.data.batched import BatchedViews
from guess_solo.data.image_set import ImageSet
from guess_solo.data.options import View
from guess_solo.data.views import AugmentedViews, PlainImages, Streams
from guess_solo.host.lightning import pl


def create_loader(
    dataset: Dataset,
    batch_size: int,
    num_workers: int,
    device: torch.device,
    sampler: Sampler | None = None,
) -> DataLoader:
    return DataLoader(
        dataset,
        batch_size,
        sampler=sampler,
        num_workers=num_workers,
        pin_memory=device.type == "cuda",
    )


class StreamedData(pl.LightningDataModule):
    """On a resume, Lightning starts the workers before it tells the sampler the epoch."""

    trainer: pl.Trainer
    first_epoch = 0

    def streams(
        self, size: int, seeds: Sequence[int], batch_size: int, epoch_size: int | None
    ) -> Streams:
        rank, world_size = self.trainer.global_rank, self.trainer.world_size
        streams = Streams(size, seeds, batch_size, rank, world_size, epoch_size)
        streams.set_epoch(self.first_epoch)
        return streams

    def state_dict(self) -> dict[str, Any]:
        epochs: Any = self.trainer.fit_loop.epoch_progress.current
        return {"epoch": epochs.processed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.first_epoch = state_dict["epoch"]


@dataclass(eq=False)
class PretrainingData(StreamedData):
    """Views from the streams of `seeds`, and held-out images for solo-learn's online probe."""

    train: ImageSet
    held_out: ImageSet | None
    augmentations: Sequence[View]
    seeds: Sequence[int]
    batch_size: int
    num_workers: int
    is_batched: bool
    with_canonical: bool = False
    epoch_size: int | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def train_dataloader(self) -> DataLoader:
        streams = self.streams(len(self.train), self.seeds, self.batch_size, self.epoch_size)
        if not self.is_batched:
            samples = AugmentedViews(self.train, self.augmentations, self.with_canonical)
            return self._loader(samples, streams, self.num_workers)
        device = self.trainer.strategy.root_device
        views = BatchedViews(self.train, self.augmentations, device, self.with_canonical)
        return DataLoader(views, self.batch_size, sampler=streams, collate_fn=tuple)

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        if self.held_out is None:
            return []
        images = PlainImages(self.held_out, self.augmentations[0])
        rank, world_size = self.trainer.global_rank, self.trainer.world_size
        sampler: Sampler = DistributedSampler(images, world_size, rank, shuffle=False)
        return self._loader(images, sampler, 0 if images.is_batched else self.num_workers)

    def _loader(self, dataset: Dataset, sampler: Sampler, num_workers: int) -> DataLoader:
        device = self.trainer.strategy.root_device
        return create_loader(dataset, self.batch_size, num_workers, device, sampler)

"""Each block's seeds, and the data modules that hand our loaders to Lightning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, DistributedSampler, Sampler

from guess_solo.config.data import Pipeline
from guess_solo.config.schema import Config
from guess_solo.config.views import View
from guess_solo.data.batched import Loader
from guess_solo.data.image_set import ImageSet
from guess_solo.data.preprocessing import PlainImages
from guess_solo.data.streams import Streams
from guess_solo.data.views import views_of
from guess_solo.solo.lightning import pl


class StreamedData(pl.LightningDataModule):
    """Keeps the epoch, as on a resume Lightning starts the workers before it sets that."""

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
    pipeline: Pipeline
    with_canonical: bool = False
    epoch_size: int | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def train_dataloader(self) -> DataLoader:
        streams = self.streams(len(self.train), self.seeds, self.batch_size, self.epoch_size)
        device = self.trainer.strategy.root_device
        views = views_of(self.train, self.augmentations, self.pipeline, device, self.with_canonical)
        return Loader.of(views, self.batch_size, streams, self.num_workers, device.type == "cuda")

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        if self.held_out is None:
            return []
        images = PlainImages(self.held_out, self.augmentations[0])
        rank, world_size = self.trainer.global_rank, self.trainer.world_size
        sampler: Sampler = DistributedSampler(images, world_size, rank, shuffle=False)
        device = self.trainer.strategy.root_device
        return images.loader(self.batch_size, self.num_workers, device, sampler)


def block_seed(seed: int, block: int) -> int:
    """The run's seed for block 0, and a hash for the rest, so that two seeds share no block."""
    return int(np.random.SeedSequence([seed, block]).generate_state(1)[0]) if block else seed


def stream_seeds(cfg: Config, block: int) -> list[int]:
    """The seeds of the streams of views that a block trains on."""
    owners = range(cfg.ensemble.size) if cfg.ensemble.shared_views else [block]
    return [block_seed(cfg.seed, owner) for owner in owners]

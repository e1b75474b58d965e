"""Hands samples to Lightning as torchvision's detectors take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.v2 import functional as tv

from guess_solo.config.hardware import count_cores
from guess_solo.data.annotations import Sample, decode
from guess_solo.data.streams import Draw
from guess_solo.data.workers import worker_options
from guess_solo.detection.config import Transfer
from guess_solo.detection.splits import Splits
from guess_solo.training.feeding import StreamedData

Item = dict[str, Any]
"""`image` as bytes, and either the targets or the sample's `index`."""


class TrainingDataset(Dataset[Item]):
    def __init__(self, samples: Sequence[Sample], classes: Sequence[str], with_masks: bool) -> None:
        self.samples, self.with_masks = samples, with_masks
        self.labels = {name: label for label, name in enumerate(classes, start=1)}

    def __getitem__(self, draw: Draw) -> Item:
        index, seed = draw
        sample = self.samples[index]
        annotations, (width, height) = sample.targets(), sample.size
        boxes = torch.tensor(
            [annotation.box for annotation in annotations], dtype=torch.float32
        ).reshape(-1, 4)
        maps: dict[str, Tensor] = {"image": tv.pil_to_tensor(sample.picture())}
        if self.with_masks:
            masks = np.array(
                [decode(sample.rle(annotation)) for annotation in annotations], np.uint8
            )
            maps["masks"] = torch.from_numpy(masks.reshape(-1, height, width))
        if seed % 2:
            maps = {name: pixels.flip(-1) for name, pixels in maps.items()}
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        labels = torch.tensor(
            [self.labels[annotation.name] for annotation in annotations], dtype=torch.int64
        )
        return maps | {"boxes": boxes, "labels": labels}


class HeldOutDataset(Dataset[Item]):
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples

    def __getitem__(self, index: int) -> Item:
        return {"image": tv.pil_to_tensor(self.samples[index].picture()), "index": index}


class SceneLoaders(StreamedData):
    """One endless stream. Lightning's epoch is the stretch of it between two checkpoints.

    Lightning keeps the stream's position in checkpoints under this class's name, so that stays.
    """

    def __init__(self, splits: Splits, cfg: Transfer) -> None:
        super().__init__()
        self.splits, self.cfg = splits, cfg

    def train_dataloader(self) -> DataLoader:
        return self.stretch(self.cfg.checkpoint_steps)

    def stretch(self, steps: int, is_from_start: bool = False) -> DataLoader:
        cfg, (_, samples, _, classes) = self.cfg, self.splits
        batch_size = cfg.batch_size // cfg.shares
        streams = self.streams(len(samples), [cfg.seed], batch_size, steps * cfg.batch_size)
        if is_from_start:
            streams.set_epoch(0)
        dataset = TrainingDataset(samples, classes, with_masks=cfg.task == "segmentation")
        return self._loader(dataset, batch_size, streams)

    def test_dataloader(self) -> DataLoader:
        """One image at a time, so that no padding and no number of devices changes a score."""
        samples, trainer = self.splits.held_out, self.trainer
        share = range(trainer.global_rank, len(samples), trainer.world_size)
        # Lightning would skip a rank that has none, and the others would wait for it.
        return self._loader(HeldOutDataset(samples), 1, share or range(1))

    def _loader(self, dataset: Dataset, batch_size: int, sampler: Any) -> DataLoader:
        workers = min(self.cfg.data.num_workers, count_cores())
        is_cuda = self.trainer.strategy.root_device.type == "cuda"
        return DataLoader(
            dataset,
            batch_size,
            sampler=sampler,
            collate_fn=list,
            pin_memory=is_cuda,
            **worker_options(dataset, workers),
        )

"""Hands scenes to Lightning as torchvision's detectors take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.v2 import functional as tv

from guess_solo.config.hardware import count_cores
from guess_solo.data.streams import Draw
from guess_solo.data.workers import worker_options
from guess_solo.detection.config import Transfer
from guess_solo.detection.scenes import Scene, decode
from guess_solo.detection.splits import Splits
from guess_solo.training.feeding import StreamedData

Sample = dict[str, Any]
"""`image` as bytes, and either the targets or the scene's `index`."""


class TrainingScenes(Dataset[Sample]):
    def __init__(self, scenes: Sequence[Scene], classes: Sequence[str], with_masks: bool) -> None:
        self.scenes, self.with_masks = scenes, with_masks
        self.labels = {name: label for label, name in enumerate(classes, start=1)}

    def __getitem__(self, draw: Draw) -> Sample:
        index, seed = draw
        scene = self.scenes[index]
        things, (width, height) = scene.targets(), scene.size
        boxes = torch.tensor([thing.box for thing in things], dtype=torch.float32).reshape(-1, 4)
        maps: dict[str, Tensor] = {"image": tv.pil_to_tensor(scene.picture())}
        if self.with_masks:
            masks = np.array([decode(scene.rle(thing)) for thing in things], np.uint8)
            maps["masks"] = torch.from_numpy(masks.reshape(-1, height, width))
        if seed % 2:
            maps = {name: pixels.flip(-1) for name, pixels in maps.items()}
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        labels = torch.tensor([self.labels[thing.name] for thing in things], dtype=torch.int64)
        return maps | {"boxes": boxes, "labels": labels}


class HeldOutScenes(Dataset[Sample]):
    def __init__(self, scenes: Sequence[Scene]) -> None:
        self.scenes = scenes

    def __getitem__(self, index: int) -> Sample:
        return {"image": tv.pil_to_tensor(self.scenes[index].picture()), "index": index}


class SceneLoaders(StreamedData):
    """One endless stream. Lightning's epoch is the stretch of it between two checkpoints."""

    def __init__(self, splits: Splits, cfg: Transfer) -> None:
        super().__init__()
        self.splits, self.cfg = splits, cfg

    def train_dataloader(self) -> DataLoader:
        return self.stretch(self.cfg.checkpoint_steps)

    def stretch(self, steps: int, is_from_start: bool = False) -> DataLoader:
        cfg, (_, scenes, _, classes) = self.cfg, self.splits
        batch_size = cfg.batch_size // cfg.shares
        streams = self.streams(len(scenes), [cfg.seed], batch_size, steps * cfg.batch_size)
        if is_from_start:
            streams.set_epoch(0)
        samples = TrainingScenes(scenes, classes, with_masks=cfg.task == "segmentation")
        return self._loader(samples, batch_size, streams)

    def test_dataloader(self) -> DataLoader:
        """One image at a time, so that no padding and no number of devices changes a score."""
        scenes, trainer = self.splits.held_out, self.trainer
        share = range(trainer.global_rank, len(scenes), trainer.world_size)
        # Lightning would skip a rank that has none, and the others would wait for it.
        return self._loader(HeldOutScenes(scenes), 1, share or range(1))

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

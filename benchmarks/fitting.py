"""Checks that train: an epoch under Lightning, and the bare network that limits it."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from benchmarks import peers
from benchmarks.race import Trial, now, timed
from guess_solo.config.hardware import autocast, choose_device, choose_precision, keep_freed_memory
from guess_solo.config.schema import Config
from guess_solo.data.image_set import ImageSet
from guess_solo.runs.folder import Run
from guess_solo.solo.backbones import Architecture
from guess_solo.solo.lightning import pl, quieten
from guess_solo.training.block import create_method, prepare_block
from guess_solo.training.trainer import create_trainer

PEERS = {
    "solo-learn": (peers.solo_method, peers.solo_loader),
    "lightly": (peers.LightlyMethod, peers.lightly_loader),
}


class Stopwatch(pl.Callback):
    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = now()

    def on_train_epoch_end(self, *_: Any) -> None:
        self.seconds = now() - self.start


def fit(who: str, cfg: Config, images: ImageSet, is_step: bool = False) -> Trial:
    """An epoch, or the mean step of an epoch whose views are ready. All get the same trainer."""
    quieten()
    logging.getLogger("guess_solo").setLevel(logging.WARNING)
    data: Any
    if who == "ours":
        keep_freed_memory(cfg)
        model, data = prepare_block(cfg, 0, (images, None))
    else:
        method, loader = PEERS[who]
        model, data = method(cfg, len(images.classes)), loader(cfg, images)
    steps = len(images) // cfg.optimizer.batch_size
    if is_step:
        batches: Any = [_ready_batch(cfg)] * steps
        data = DataLoader(batches, batch_size=None)

    def trial() -> float:
        watch = Stopwatch()
        with (
            tempfile.TemporaryDirectory() as folder,
            create_trainer(cfg, Run(Path(folder)), 0, [watch]) as trainer,
        ):
            trainer.fit(model, data)
        return watch.seconds / (steps if is_step else 1)

    return trial


def limit(cfg: Config, images: ImageSet, is_step: bool = False) -> Trial:
    """The forward and backward passes of backbone and projector, and nothing else."""
    keep_freed_memory(cfg)
    device, model = choose_device(cfg), create_method(cfg, 0, len(images.classes))
    network = torch.nn.Sequential(model.backbone, model.projector).to(device)
    precision, (_, views, _) = choose_precision(cfg, device), _ready_batch(cfg)

    def step() -> None:
        network.zero_grad()
        with autocast(device, precision):
            outputs = [network(view) for view in views]
        torch.autograd.backward(outputs, [output.detach() for output in outputs])

    steps = len(images) // cfg.optimizer.batch_size
    mean_step = timed(step, steps)
    return mean_step if is_step else lambda: steps * mean_step()


def _ready_batch(cfg: Config) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
    size, device = cfg.optimizer.batch_size, choose_device(cfg)
    rows, shape = torch.arange(size, device=device), Architecture.of(cfg).shape
    return rows, [torch.randn(size, *shape, device=device) for _ in range(2)], rows % 2

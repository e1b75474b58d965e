"""How fast this machine runs a network, from a few steps on noise."""

import statistics
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from guess_solo.config.hardware import (
    autocast,
    choose_device,
    choose_precision,
    memory_format,
    seconds_of,
    tuning_as_in_training,
)
from guess_solo.config.schema import Config
from guess_solo.data.augmenting import augment
from guess_solo.data.batched import MAX_RESIDENT_SIDE
from guess_solo.data.randoms import PER_VIEW, seeded_uniform
from guess_solo.features.encoder import frozen
from guess_solo.solo.backbones import Architecture

WARM_UP, MAX_TIMED, ENOUGH_SECONDS = 2, 30, 2.5
IMAGES = 16


@torch.no_grad()
def seconds_an_image(architecture: Architecture, cfg: Config) -> float:
    """The time to compute one image's features, in the precision of training."""
    device = choose_device(cfg)
    network = frozen(architecture.build(), device)
    images = torch.rand(IMAGES if device.type == "cpu" else 2 * IMAGES, *architecture.shape)
    with autocast(device, choose_precision(cfg, device)):
        return _median_seconds(lambda: network(images.to(device))) / len(images)


def seconds_a_step(cfg: Config, side: int) -> float:
    """The time of a backbone's training step, with views of images of this `side`."""
    device, batch = choose_device(cfg), cfg.optimizer.batch_size
    network = frozen(Architecture.of(cfg).build(), device).train()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    side = min(side, MAX_RESIDENT_SIDE)
    pixels = torch.randint(256, (batch, side, side, cfg.data.channels), device=device).byte()

    def step() -> Tensor:
        rows = np.arange(batch)
        views = augment(pixels, rows, seeded_uniform(rows, PER_VIEW), cfg.augmentations[0])
        with autocast(device, choose_precision(cfg, device)):
            loss = network(views.contiguous(memory_format=memory_format(device))).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    with tuning_as_in_training(cfg):
        return _median_seconds(step)


def _median_seconds(work: Callable[[], Tensor]) -> float:
    """The median time of `work`, in seconds, after a warm-up."""
    seconds: list[float] = []
    while len(seconds) < WARM_UP + MAX_TIMED and sum(seconds[WARM_UP:]) < ENOUGH_SECONDS:
        seconds.append(seconds_of(lambda: work().sum()))
    return statistics.median(seconds[WARM_UP:])

"""Tells the user at once when a run would keep a CPU busy for hours."""

import logging
import math

import torch

from guess_solo.config.hardware import choose_device, count_devices
from guess_solo.config.schema import Config
from guess_solo.messages import duration
from guess_solo.methods.base import AUTOENCODER_EPOCHS
from guess_solo.models.backbones import OURS
from guess_solo.models.sizes import sides
from guess_solo.training.cost import STEP_OVERHEAD, seconds_here, training_flops

log = logging.getLogger(__name__)

LONG_SECONDS = 3600
LEAST_PIXELS, LEAST_FLOPS = 1e6, 5e13
"""A run on fewer pixels is not worth counting, and one of fewer operations not worth timing."""


def warn_of_long_run(cfg: Config, images: int) -> None:
    """Say how long a new run on so many images would take on a CPU, if that is long."""
    if choose_device(cfg).type != "cpu" or _pixels(cfg, images) < LEAST_PIXELS:
        return
    try:
        flops = cfg.ensemble.size * training_flops(cfg, images)
    except RuntimeError:  # A user's method need not work without weights, as counting does.
        return
    if flops < LEAST_FLOPS:
        return
    ranks = count_devices(cfg) * cfg.num_nodes
    seconds = STEP_OVERHEAD * seconds_here(cfg, flops / ranks, torch.get_num_threads())
    if seconds < LONG_SECONDS:
        return
    is_small = cfg.backbone.name in OURS or cfg.backbone.pretrained or cfg.backbone.checkpoint
    way = "lower max_epochs" if is_small else "add scale=cpu, for a small network and 3 epochs"
    log.warning(
        "This run would take about %s on this machine's CPU (%s TFLOP). For one of minutes, stop "
        "it with Ctrl-C and %s. Or run it where torch finds a GPU.",
        *(duration(seconds), f"{flops / 1e12:,.0f}", way),
    )


def _pixels(cfg: Config, images: int) -> int:
    """The number of pixels in all views that the blocks and their autoencoders train on."""
    an_image = sum(view.num_crops * math.prod(sides(view.crop_size)) for view in cfg.augmentations)
    epochs = cfg.max_epochs + (cfg.method_kwargs.get(AUTOENCODER_EPOCHS) or 0)
    return cfg.ensemble.size * epochs * (cfg.data.epoch_size or images) * an_image

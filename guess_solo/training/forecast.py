"""Tells the user at once when a run would keep a CPU busy for hours."""

import logging

import torch

from guess_solo.config.hardware import choose_device, count_devices
from guess_solo.config.schema import Config
from guess_solo.messages import duration
from guess_solo.models.backbones import OURS
from guess_solo.training.cost import STEP_OVERHEAD, seconds_here, training_flops

log = logging.getLogger(__name__)

LONG_SECONDS = 3600
LEAST_FLOPS = 5e13
"""Less takes under an hour on any CPU that is in use, so the machine is not timed for it."""


def warn_of_long_run(cfg: Config, images: int) -> None:
    """Say how long a new run on so many images would take on a CPU, if that is long."""
    if choose_device(cfg).type != "cpu":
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

"""What training a block costs: counted operations, and the time that they would take here."""

import functools
import logging
import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.config.hardware import (
    autocast,
    choose_device,
    choose_precision,
    count_devices,
    memory_format,
    seconds_of,
    whole_batch,
)
from guess_solo.config.schema import Config
from guess_solo.messages import duration
from guess_solo.methods.base import AUTOENCODER_EPOCHS
from guess_solo.methods.registry import method_class
from guess_solo.models.backbones import OURS
from guess_solo.models.sizes import sides
from guess_solo.solo.backbones import Architecture
from guess_solo.solo.module import TRAINED, forward_flops
from guess_solo.training.block import block_config

log = logging.getLogger(__name__)

TIMED_PIXELS = {"cpu": 2**16, "mps": 2**17, "cuda": 2**19}
STEP_OVERHEAD = 1.25
"""Views, losses, the optimiser and scoring, which the counted operations leave out."""
LONG_SECONDS = 3600
LEAST_PIXELS, LEAST_FLOPS = 1e6, 5e13
"""A run on fewer pixels is not worth counting, and one of fewer operations not worth timing."""


class _SkippingUncounted(torch.overrides.TorchFunctionMode):
    """Skips operations that keep their input's shape. Without weights, they take most time."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.kaiming_normal_, nn.init.kaiming_uniform_, nn.init.constant_):
            return kwargs["tensor"]
        is_skipped = func in (F.batch_norm, F.relu, Tensor.add_, Tensor.fill_, Tensor.zero_)
        return args[0] if is_skipped else func(*args, **kwargs or {})


def training_flops(cfg: Config, images: int) -> float:
    """The operations in one block's convolutions and matrix products, pretraining included.

    The method is built without weights, which also finds the faults in its config.
    """
    with torch.device("meta"), _SkippingUncounted():
        method = method_class(cfg.method)(block_config(cfg, 0, 2))
        cost = method.eval().requires_grad_(False).cost()

    streams = cfg.ensemble.size if cfg.ensemble.shared_views else 1
    cuts = [*cfg.data.set_aside, cfg.data.val_fraction or 0]
    share = math.prod(1 - cut for cut in cuts) * abs(cfg.data.fraction)
    draws = cfg.data.epoch_size or share * images
    if cfg.data.max_orbits and not cfg.data.epoch_size and cfg.data.orbits != "files":
        draws = min(draws, cfg.data.max_orbits)
    draws *= streams
    if isinstance(cfg.limit_train_batches, int):
        draws = min(draws, cfg.limit_train_batches * whole_batch(cfg))
    main = draws * cfg.max_epochs * cfg.share_of_an_epoch
    if cfg.max_steps > 0:
        main = min(main, cfg.max_steps * cfg.accumulate_grad_batches * whole_batch(cfg))
    return main * cost.each_epoch + draws * cost.before


def seconds_here(cfg: Config, flops: float, threads: int) -> float:
    """The time for these operations on one device, at the pace of the backbone alone."""
    device = choose_device(cfg)
    network = replace(Architecture.of(cfg), method="", small_sizes=())
    return flops / _pace(network, device, choose_precision(cfg, device), threads)


@functools.cache
def _pace(network: Architecture, device: torch.device, precision: str, threads: int) -> float:
    shape, backbone = network.shape, network.build()
    batch = max(2, TIMED_PIXELS[device.type] // math.prod(shape[1:]))
    flops = batch * TRAINED * forward_flops(backbone.eval(), shape, "cpu")
    backbone.train().to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
    images = torch.randn(batch, *shape, device=device)

    def step() -> Tensor:
        with autocast(device, precision):
            loss = backbone(images).square().mean()
        loss.backward()
        return loss

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return flops / min(seconds_of(step) for _ in range(3))
    finally:
        torch.set_num_threads(before)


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

"""What training a block costs: counted operations, and the time that they would take here."""

import functools
import time
from collections.abc import Callable
from typing import Any

import torch
from omegaconf import DictConfig
from torch.utils.flop_counter import FlopCounterMode

from guess_solo.host.backbones import build_backbone
from guess_solo.host.registry import method_class
from guess_solo.methods import BarlowTwinsAutoencoder, GuessE
from guess_solo.runs.blocks import block_config
from guess_solo.runs.hardware import choose_device, choose_precision, whole_batch
from guess_solo.runs.schema import Config

TRAINED = 3
"""A backward pass costs two forward ones."""

TIMED_PIXELS = {"cpu": 2**16, "mps": 2**17, "cuda": 2**19}
HALF_PRECISIONS = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def training_flops(cfg: Config, images: int) -> float:
    """Of the networks' convolutions and matrix products for one block, pretraining included.

    The method is built without weights, which also finds the faults in its config.
    """
    with torch.device("meta"):
        model = method_class(cfg.method)(block_config(cfg, 0, 2, whole_batch(cfg))).eval()

    step = 0.0
    for view in cfg.augmentations:
        step += view.num_crops * TRAINED * _forward_flops(model, view.crop_size)
        if hasattr(model, "momentum_projector"):
            teacher = torch.nn.Sequential(model.momentum_backbone, model.momentum_projector)
            step += view.num_crops * _forward_flops(teacher, view.crop_size)
    size = cfg.augmentations[0].crop_size
    if getattr(model, "decoder", None):
        whole = _forward_flops(torch.nn.Sequential(model.backbone, model.decoder), size)
        views = sum(view.num_crops for view in cfg.augmentations)
        step += views * TRAINED * (whole - _forward_flops(model.backbone, size))
    in_step, before = _autoencoder_flops(model, size)

    streams = cfg.ensemble.size if cfg.ensemble.shared_views else 1
    share = (1 - (cfg.data.val_fraction or 0)) * abs(cfg.data.fraction)
    draws = cfg.data.epoch_size or share * images
    if cfg.data.max_orbits and not cfg.data.epoch_size and cfg.data.orbits != "files":
        draws = min(draws, cfg.data.max_orbits)
    epochs = cfg.max_epochs * cfg.share_of_an_epoch
    return streams * draws * (epochs * (step + in_step) + before)


def _autoencoder_flops(model: Any, size: int) -> tuple[float, float]:
    """For one image: in each of the method's epochs, and in all that comes before them."""
    if not getattr(model, "autoencoders", None):
        return 0, 0
    encoder = _forward_flops(model.autoencoders[0].encode, size)
    two_views = 2 * TRAINED * _forward_flops(model.autoencoders[0], size)
    pretraining = model.options.ae_pretrain_epochs * two_views
    if isinstance(model, BarlowTwinsAutoencoder):
        return 0, pretraining + 2 * encoder
    frozen = encoder if isinstance(model, GuessE) else 2 * encoder
    return frozen if model.is_ae_frozen else two_views, pretraining


def _forward_flops(network: Callable[..., Any], size: int, device: str = "meta") -> int:
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, size, size, device=device))
    return counter.get_total_flops()


def seconds_here(cfg: Config, flops: float, threads: int) -> float:
    """At the pace of a few steps of the backbone alone, on one of this machine's devices."""
    device = choose_device(cfg)
    network = cfg.model_dump(mode="json", include={"method", "backbone", "data", "augmentations"})
    network |= {"method": "guess", "augmentations": network["augmentations"][:1]}
    return flops / _pace(DictConfig(network), device, choose_precision(cfg, device), threads)


@functools.cache
def _pace(network: DictConfig, device: torch.device, precision: str, threads: int) -> float:
    size, backbone = network.augmentations[0].crop_size, build_backbone(network)
    batch = max(2, TIMED_PIXELS[device.type] // size**2)
    flops = batch * TRAINED * _forward_flops(backbone.eval(), size, "cpu")
    backbone.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images, dtype = torch.randn(batch, 3, size, size, device=device), HALF_PRECISIONS.get(precision)

    def step() -> float:
        start = time.perf_counter()
        with torch.autocast(device.type, dtype, enabled=dtype is not None):
            loss = backbone(images).square().mean()
        loss.backward()
        loss.item()  # Waits for the device.
        return time.perf_counter() - start

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return flops / min(step() for _ in range(3))
    finally:
        torch.set_num_threads(before)

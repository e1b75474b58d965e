"""Finds out before hours of an autoencoder's pretraining whether the steps after it fit."""

import gc
import re
from collections.abc import Callable

import torch

from guess_solo.callbacks import views_in
from guess_solo.config.hardware import (
    autocast,
    choose_device,
    choose_precision,
    tuning_as_in_training,
    whole_batch,
)
from guess_solo.config.schema import Config
from guess_solo.errors import NO_MEMORY, InputError
from guess_solo.losses.batch import world_size
from guess_solo.methods.base import AUTOENCODER_EPOCHS
from guess_solo.methods.targets.autoencoders import Autoencoders
from guess_solo.solo.module import BlockModule


def check_memory(create: Callable[[], BlockModule], cfg: Config) -> None:
    """Refuse a batch that does not fit, by a trial step of the method that `create` gives."""
    if not cfg.method_kwargs.get(AUTOENCODER_EPOCHS) or world_size() > 1:
        return  # Once ranks have met, none can take a step alone.
    size = asked = cfg.optimizer.batch_size
    while size >= 2 and not _fits(create, cfg, size):
        size //= 2
    if size == asked:
        return
    way = "Not even two images fit. Choose a smaller backbone or image size."
    if size >= 2:
        devices = -(-whole_batch(cfg) // size)
        way = f"optimizer.batch_size={size} fits, and gives the same batch on {devices} devices."
    raise InputError(f"A step on {asked} images needs more memory than the device has. {way}")


def _fits(create: Callable[[], BlockModule], cfg: Config, size: int) -> bool:
    device = choose_device(cfg)
    try:
        with tuning_as_in_training(cfg):
            _step_of_each_phase(create().to(device), size, choose_precision(cfg, device))
    except (MemoryError, RuntimeError) as error:
        # Training will name any other fault, such as a loss that needs its trainer here.
        return not re.search(NO_MEMORY, f"{type(error).__name__}: {error}")
    finally:
        if device.type != "cpu":
            gc.collect()
            getattr(torch, device.type).empty_cache()
    return True


def _step_of_each_phase(model: BlockModule, size: int, precision: str) -> None:
    device, target = model.device, getattr(model, "autoencoders", None)
    if not isinstance(target, Autoencoders):
        return
    shapes = model.view_shapes + model.view_shapes[:1] * model.needs_canonical
    views = [torch.randn(size, *shape, device=device) for shape in shapes]
    numbers = torch.zeros(size, dtype=torch.int64, device=device)
    adams_moments = [torch.zeros_like(weight) for weight in [*model.parameters()] * 2]
    model.log = lambda *_, **__: None  # type: ignore[method-assign]
    with autocast(device, precision):
        loss = model.training_step((numbers, views, numbers), 0)
    loss.backward()

    with autocast(device, precision):
        _, output = target.all[0].requires_grad_().train()(torch.cat(views_in(views)))
    output.sum().backward()
    del adams_moments

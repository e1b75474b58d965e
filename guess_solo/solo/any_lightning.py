"""What a callback needs to run under either Lightning namespace, with or without solo-learn."""

import importlib
import itertools
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

NAMESPACES = ("pytorch_lightning", "lightning.pytorch")

if TYPE_CHECKING:
    from pytorch_lightning import Callback, LightningModule, Trainer
else:
    LightningModule = Trainer = Any
    _in_use = [name for name in NAMESPACES if name in sys.modules] or NAMESPACES[:1]

    class Callback(*(importlib.import_module(name).Callback for name in _in_use)):
        """A callback of each namespace that the program has imported."""


__all__ = [
    "Callback",
    "LightningModule",
    "Trainer",
    "model_checkpoints",
    "restart_loaders",
    "save_last",
    "seed_epoch",
    "training_batches",
]


def namespace_of(trainer: Trainer) -> Any:
    loaded = (sys.modules[name] for name in NAMESPACES if name in sys.modules)
    return next(namespace for namespace in loaded if isinstance(trainer, namespace.Trainer))


def model_checkpoints(trainer: Trainer) -> list[Any]:
    """The trainer's `ModelCheckpoint` callbacks."""
    kind = namespace_of(trainer).callbacks.ModelCheckpoint
    return [callback for callback in trainer.checkpoint_callbacks if isinstance(callback, kind)]


def save_last(checkpointer: Any, trainer: Trainer) -> None:
    """Have a `ModelCheckpoint` write its `last.ckpt` now, under the name that it will keep."""
    checkpointer._last_checkpoint_saved = ""  # With save_last="link", it would link to itself.
    checkpointer._save_last_checkpoint(trainer, checkpointer._monitor_candidates(trainer))


def seed_epoch(trainer: Trainer, seed: int, epoch: int) -> None:
    """Make dropout, W-MSE's groups and the VAE's noise repeat after a resume."""
    place = [seed, epoch, trainer.global_rank]
    torch.manual_seed(int(np.random.default_rng(place).integers(2**32)))


def training_batches(trainer: Trainer, epoch: int) -> Iterator[Any]:
    """One epoch of batches, as `training_step` would get them.

    Lightning's own loop shares these loaders, so call `restart_loaders` before it goes on.
    """
    _set_epoch(trainer, epoch)
    loaders: Any = trainer.fit_loop._combined_loader
    count = None if math.isinf(trainer.num_training_batches) else int(trainer.num_training_batches)
    for batch, _, _ in itertools.islice(loaders, count):
        if trainer.received_sigterm:  # Lightning only notes the signal, for its own loop to act on.
            raise namespace_of(trainer).utilities.exceptions.SIGTERMException
        converted = trainer.precision_plugin.convert_input(batch)
        prepared = trainer.lightning_module._on_before_batch_transfer(converted)
        yield trainer.strategy.batch_to_device(prepared)


def restart_loaders(trainer: Trainer) -> None:
    """Begin the trainer's current epoch anew. It has opened its loaders before `on_train_start`."""
    _set_epoch(trainer, trainer.current_epoch)
    fetcher: Any = trainer.fit_loop._data_fetcher
    iter(fetcher)


def _set_epoch(trainer: Trainer, epoch: int) -> None:
    loaders: Any = trainer.fit_loop._combined_loader
    for loader in loaders.flattened:
        for owner in (loader, getattr(loader, "batch_sampler", None)):
            sampler: Any = getattr(owner, "sampler", None)
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

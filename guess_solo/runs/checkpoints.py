"""Reads and writes a block's checkpoint."""

import pickle
import shutil
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import nn

from guess_solo.errors import InputError
from guess_solo.host.backbones import build_backbone
from guess_solo.host.lightning import pl
from guess_solo.host.method import CHECKPOINT_KEY, FORMAT_VERSION
from guess_solo.runs.files import replacing


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this guess-solo reads up to {FORMAT_VERSION}. "
            "Upgrade guess-solo."
        )


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint of ours without running any code from it."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(f"There is no checkpoint {path}.") from None
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.PickleError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors and plain data."
        ) from error
    if not isinstance(checkpoint, dict) or CHECKPOINT_KEY not in checkpoint:
        raise InputError(f"{path} was not written by guess-solo.")
    check_format(checkpoint[CHECKPOINT_KEY]["format_version"], path)
    return checkpoint


def load_backbone(path: Path) -> nn.Module:
    """A block's backbone. Every key must match."""
    checkpoint = read_checkpoint(path)
    backbone = build_backbone(DictConfig(checkpoint[CHECKPOINT_KEY]["config"]))
    weights = {
        key.removeprefix("backbone."): value
        for key, value in checkpoint["state_dict"].items()
        if key.startswith("backbone.")
    }
    try:
        backbone.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the backbone that it names: {error}") from error
    return backbone


def training_seconds(path: Path) -> float:
    """The wall time that a block has trained for, over all its starts."""
    return read_checkpoint(path)["callbacks"]["Timer"]["time_elapsed"]["train"]


class AtomicWrites(pl.plugins.TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, so it is not atomic."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as draft:
            torch.save(checkpoint, draft)


class BlockCheckpointer(pl.Callback):
    """Saves to one path every `frequency` epochs, and after the last."""

    def __init__(self, path: Path, frequency: int, keep_previous: bool) -> None:
        self.path, self.frequency, self.keep_previous = path, frequency, keep_previous

    def save(self, trainer: pl.Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        is_last = trainer.global_step >= trainer.estimated_stepping_batches
        if is_last or (trainer.current_epoch + 1) % self.frequency == 0:
            self.save(trainer)
            if self.keep_previous and trainer.is_global_zero:
                with replacing(self.path.with_stem(f"epoch-{trainer.current_epoch}")) as draft:
                    shutil.copyfile(self.path, draft)

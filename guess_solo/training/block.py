"""Trains one block, or continues it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from guess_solo.data.batched import can_batch
from guess_solo.data.image_set import ImageSet
from guess_solo.data.loading import PretrainingData
from guess_solo.data.views import needed_side
from guess_solo.errors import Diverged
from guess_solo.host.lightning import pl
from guess_solo.host.method import CHECKPOINT_KEY
from guess_solo.host.registry import method_class
from guess_solo.runs.blocks import block_config, block_seed, stream_seeds
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import count_workers, whole_batch
from guess_solo.runs.pretrained import start_from_pretrained
from guess_solo.runs.schema import Config
from guess_solo.training.sharing import share_autoencoder
from guess_solo.training.trainer import create_trainer

log = logging.getLogger(__name__)

BACKBONES = ("backbone", "momentum_backbone", "encoder")


def train_block(
    cfg: Config,
    block: int,
    train: ImageSet,
    held_out: ImageSet | None,
    autoencoder_store: Path | None = None,
) -> None:
    """With a store, an autoencoder that another run has pretrained alike is taken from there."""
    run = Run.of(cfg)
    seed, checkpoint = block_seed(cfg.seed, block), run.checkpoint_path(block)
    start = checkpoint if checkpoint.exists() else cfg.resume_from_checkpoint
    log.info("%s block-%d with seed %d", "Resuming" if start else "Training", block, seed)

    model = create_method(cfg, block, len(train.classes), train.count_orbits())
    if not start:
        start_from_pretrained(model.cfg, *_parts(model, BACKBONES))
    data = create_data(cfg, block, train, held_out)
    sharing = share_autoencoder(model, cfg, block, autoencoder_store) if autoencoder_store else []
    with create_trainer(cfg, run, block, sharing) as trainer:
        try:
            trainer.fit(model, datamodule=data, ckpt_path=start, weights_only=True)
        except torch.linalg.LinAlgError as error:
            raise Diverged(
                f"A matrix cannot be factorised in epoch {trainer.current_epoch + 1}."
            ) from error


def create_method(cfg: Config, block: int, num_classes: int, num_orbits: int = 1) -> Any:
    pl.seed_everything(block_seed(cfg.seed, block), verbose=False)
    settings = block_config(cfg, block, num_classes, whole_batch(cfg), num_orbits)
    model = method_class(cfg.method)(settings)
    if not cfg.performance.disable_channel_last:
        model.to(memory_format=torch.channels_last)
    if cfg.performance.compile:
        for part in _parts(model, (*BACKBONES, "decoder")):
            part.compile(dynamic=False)  # In place, so the checkpoint's keys stay.
    return model


def restore_method(cfg: Config, block: int, checkpoint: dict[str, Any]) -> Any:
    """A block with all its heads, on the CPU and in evaluation mode."""
    cfg, data = cfg.model_copy(deep=True), checkpoint[CHECKPOINT_KEY]["config"]["data"]
    cfg.accelerator, cfg.performance.compile = "cpu", False
    with torch.random.fork_rng(devices=[]):
        model = create_method(cfg, block, data["num_classes"], data.get("num_orbits", 1))
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()


def _parts(model: torch.nn.Module, names: tuple[str, ...]) -> list[torch.nn.Module]:
    """The method's and its autoencoders' own networks of these names."""
    owners = (model, *getattr(model, "autoencoders", ()))
    return [part for owner in owners for name, part in owner.named_children() if name in names]


def create_data(
    cfg: Config, block: int, train: ImageSet, held_out: ImageSet | None
) -> PretrainingData:
    is_tuned = cfg.data.pipeline == "auto"
    side = needed_side(cfg.augmentations) if is_tuned else None
    return PretrainingData(
        replace(train, draft_side=side),
        held_out and replace(held_out, draft_side=side),
        cfg.augmentations,
        stream_seeds(cfg, block),
        cfg.optimizer.batch_size,
        count_workers(cfg),
        is_batched=is_tuned and can_batch(train, cfg.augmentations),
        with_canonical=bool(cfg.method_kwargs.get("rectify")),
        epoch_size=cfg.data.epoch_size or len(train) // cfg.data.members,
    )

"""Trains one block, or continues it. A block is an ordinary solo-learn run."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from guess_solo.config.hardware import (
    allow_determinism,
    choose_device,
    count_workers,
    memory_format,
    whole_batch,
)
from guess_solo.config.schema import CHECKPOINT_KEY, Config
from guess_solo.data.image_set import ImageSet
from guess_solo.data.splits import Splits
from guess_solo.data.views import needed_side
from guess_solo.errors import Diverged
from guess_solo.methods.registry import method_class
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import start_from_pretrained
from guess_solo.solo.lightning import is_rank_zero, pl
from guess_solo.solo.module import BlockModule, SoloConfig, solo_config
from guess_solo.training.feeding import PretrainingData, block_seed, stream_seeds
from guess_solo.training.memory import check_memory
from guess_solo.training.sharing import share_autoencoder
from guess_solo.training.trainer import create_trainer

log = logging.getLogger(__name__)


def train_block(
    cfg: Config,
    block: int,
    images: Splits,
    autoencoder_store: Path | None = None,
    callbacks: Sequence[pl.Callback] = (),
) -> None:
    """Train a block. An autoencoder that another run has left in the store is taken from it."""
    run = Run.of(cfg)
    seed, checkpoint = block_seed(cfg.seed, block), run.checkpoint_path(block)
    start = checkpoint if checkpoint.exists() else cfg.resume_from_checkpoint
    log.info("%s block-%d with seed %d", "Resuming" if start else "Training", block, seed)

    if cfg.deterministic:
        allow_determinism()
    if not run.is_started() and is_rank_zero():
        counts = len(images[0].classes), images[0].count_orbits()
        check_memory(lambda: create_method(cfg, 0, *counts), cfg)
    model, data = prepare_block(cfg, block, images, is_new=not start)
    sharing = share_autoencoder(model, cfg, block, autoencoder_store) if autoencoder_store else []
    with create_trainer(cfg, run, block, [*sharing, *callbacks]) as trainer:
        try:
            trainer.fit(model, datamodule=data, ckpt_path=start, weights_only=True)
        except torch.linalg.LinAlgError as error:
            raise Diverged(
                f"A matrix cannot be factorised in epoch {trainer.current_epoch + 1}."
            ) from error


def prepare_block(
    cfg: Config, block: int, images: Splits, is_new: bool = True
) -> tuple[BlockModule, PretrainingData]:
    train, held_out = images
    model = create_method(cfg, block, len(train.classes), train.count_orbits())
    if is_new:
        start_from_pretrained(cfg, *model.backbones(), block=block)
    if model.needs_canonical and cfg.data.orbits == "files" and not block:
        _note_missing_canonicals(train)

    side = None if cfg.data.pipeline == "solo" else needed_side(cfg.augmentations)
    return model, PretrainingData(
        replace(train, draft_side=side),
        held_out and replace(held_out, draft_side=side),
        cfg.augmentations,
        stream_seeds(cfg, block),
        cfg.optimizer.batch_size,
        count_workers(cfg),
        cfg.data.pipeline,
        with_canonical=model.needs_canonical,
        epoch_size=cfg.data.epoch_size or len(train) // cfg.data.members,
    )


def block_config(cfg: Config, block: int, num_classes: int, num_orbits: int = 1) -> SoloConfig:
    """A block's config, as solo-learn's `parse_cfg` would hand it to a method's constructor."""
    values = block_values(cfg, block)
    values["data"] |= {"num_classes": max(1, num_classes), "num_orbits": num_orbits}
    return solo_config(values)


def block_values(cfg: Config, block: int) -> dict[str, Any]:
    """The config's values with the block's own seed, and the rates for the whole batch."""
    values = cfg.model_dump(mode="json")
    values["seed"] = block_seed(cfg.seed, block)
    for rate in ("lr", "classifier_lr"):
        values["optimizer"][rate] *= whole_batch(cfg) / 256
    return values


def create_method(cfg: Config, block: int, num_classes: int, num_orbits: int = 1) -> BlockModule:
    pl.seed_everything(block_seed(cfg.seed, block), verbose=False)
    settings = block_config(cfg, block, num_classes, num_orbits)
    if memory_format(choose_device(cfg)) != torch.channels_last:
        settings.performance.disable_channel_last = True
    model = method_class(cfg.method)(settings)
    if not settings.performance.disable_channel_last:
        model.to(memory_format=torch.channels_last)
    return model


def restore_method(cfg: Config, block: int, checkpoint: dict[str, Any]) -> BlockModule:
    """A block with all its heads, on the CPU and in evaluation mode."""
    cfg, data = cfg.model_copy(deep=True), checkpoint[CHECKPOINT_KEY]["config"]["data"]
    cfg.accelerator = "cpu"
    with torch.random.fork_rng(devices=[]):
        model = create_method(cfg, block, data["num_classes"], data.get("num_orbits", 1))
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()


def _note_missing_canonicals(images: ImageSet) -> None:
    marked = 0 if images.is_canonical is None else images.is_canonical.sum()
    if missing := images.count_orbits() - marked:
        log.warning("%d orbit(s) have no canonical image, so their first stands in.", missing)

"""Trains the blocks of a run that are not finished yet."""

import logging
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from guess_solo.data.batched import can_batch
from guess_solo.data.datasets import load_splits
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.loading import PretrainingData
from guess_solo.errors import InputError
from guess_solo.host.lightning import is_rank_zero, pl
from guess_solo.host.method import CHECKPOINT_KEY
from guess_solo.host.registry import method_class
from guess_solo.runs.blocks import block_config, block_seed, stream_seeds
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import count_workers, trainer_hardware, whole_batch
from guess_solo.runs.schema import Config
from guess_solo.training.trainer import create_trainer

log = logging.getLogger(__name__)


def pretrain(cfg: Config) -> Run:
    """Start or continue the run that `cfg` names."""
    run = Run.of(cfg)
    run.check_continuable(cfg)
    hardware = trainer_hardware(cfg)
    if cfg.resume_from_checkpoint and not run.is_started():
        _check_starting_point(cfg, Path(cfg.resume_from_checkpoint))
    train, held_out = load_images(cfg)
    log.info(
        "%s on %d images in %d classes (%s, %s)",
        *(cfg.method, len(train), len(train.classes)),
        *(hardware["accelerator"], hardware["precision"]),
    )

    unfinished = [block for block in range(cfg.ensemble.size) if not run.is_finished(block)]
    if is_rank_zero():
        run.write_config(cfg)
    for block in range(cfg.ensemble.size):
        if block in unfinished:
            train_block(cfg, block, train, held_out)
        else:
            log.info("block-%d is already trained", block)
    return run


def _check_starting_point(cfg: Config, path: Path) -> None:
    checkpoint = read_checkpoint(path)
    method, epochs = checkpoint[CHECKPOINT_KEY]["config"]["method"], checkpoint["epoch"] + 1
    if method != cfg.method:
        raise InputError(f"{path} holds a block of {method}, not of {cfg.method}.")
    if checkpoint["global_step"] and epochs >= cfg.max_epochs:
        raise InputError(f"{path} has already had {epochs} epochs. Raise max_epochs.")


def load_images(cfg: Config) -> tuple[ImageSet, ImageSet | None]:
    train, held_out = training_splits(cfg)
    return train.decoded(), held_out and held_out.decoded()


def training_splits(cfg: Config) -> tuple[ImageSet, ImageSet | None]:
    train, held_out = load_splits(cfg.data)
    if cfg.data.no_labels:
        train, held_out = replace(train, labels=np.full(len(train), UNLABELLED), classes=[]), None
    if cfg.data.fraction > 0:
        train = train.sample(cfg.data.fraction)
    if cfg.optimizer.batch_size < 2:
        raise InputError("optimizer.batch_size must be at least 2, for the batch's statistics.")
    if len(train) < whole_batch(cfg):
        raise InputError(
            f"There are {len(train)} training images, fewer than a batch of {whole_batch(cfg)}. "
            "Lower optimizer.batch_size."
        )
    return train, held_out and held_out.labelled()


def train_block(cfg: Config, block: int, train: ImageSet, held_out: ImageSet | None) -> None:
    run = Run.of(cfg)
    seed, checkpoint = block_seed(cfg.seed, block), run.checkpoint_path(block)
    start = checkpoint if checkpoint.exists() else cfg.resume_from_checkpoint
    log.info("%s block-%d with seed %d", "Resuming" if start else "Training", block, seed)

    pl.seed_everything(seed, verbose=False)
    model = method_class(cfg.method)(block_config(cfg, block, len(train.classes), whole_batch(cfg)))
    if not cfg.performance.disable_channel_last:
        model.to(memory_format=torch.channels_last)
    data = PretrainingData(
        train,
        held_out,
        cfg.augmentations,
        stream_seeds(cfg, block),
        cfg.optimizer.batch_size,
        count_workers(cfg),
        is_batched=cfg.data.pipeline == "auto" and can_batch(train, cfg.augmentations),
    )
    with create_trainer(cfg, run, block) as trainer:
        try:
            trainer.fit(model, datamodule=data, ckpt_path=start, weights_only=True)
        except pl.utilities.exceptions.SIGTERMException:
            raise SystemExit(128 + signal.SIGTERM) from None  # Lightning's status would be 0.

"""Trains the blocks of a run that are not finished yet."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from guess_solo.data.affine import with_orbits
from guess_solo.data.datasets import load_splits
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.inventory import take_inventory
from guess_solo.errors import InputError
from guess_solo.host.lightning import is_rank_zero
from guess_solo.host.method import CHECKPOINT_KEY
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import count_workers, trainer_hardware, whole_batch
from guess_solo.runs.schema import Config
from guess_solo.training.block import train_block

log = logging.getLogger(__name__)


def pretrain(cfg: Config) -> Run:
    """Start or continue the run that `cfg` names."""
    run = Run.of(cfg)
    run.check_continuable(cfg)
    hardware = trainer_hardware(cfg)
    if cfg.resume_from_checkpoint and not run.is_started():
        _check_starting_point(cfg, Path(cfg.resume_from_checkpoint))
    inventory, blocks = take_inventory(cfg.data), range(cfg.ensemble.size)
    run.check_images(inventory)
    train, held_out = load_images(cfg)

    with run.locked(blocks if is_rank_zero() else []):
        run.check_continuable(cfg)  # Another process may have started the run meanwhile.
        unfinished = [block for block in blocks if not run.is_finished(block)]
        log.info(
            "%s on %d images%s (classes: %d; %s, %s)",
            *(cfg.method, len(train), _describe_orbits(train, cfg), len(train.classes)),
            *(hardware["accelerator"], hardware["precision"]),
        )
        if is_rank_zero():
            run.write_config(cfg)
            run.write_inventory(inventory)
        for block in blocks:
            if block in unfinished:
                train_block(cfg, block, train, held_out)
            else:
                log.info("block-%d is already trained", block)
    return run


def _describe_orbits(images: ImageSet, cfg: Config) -> str:
    kind = "generated " if cfg.data.orbits == "affine" else ""
    return "" if images.orbits is None else f" in {images.count_orbits()} {kind}orbits"


def _check_starting_point(cfg: Config, path: Path) -> None:
    checkpoint = read_checkpoint(path)
    method, epochs = checkpoint[CHECKPOINT_KEY]["config"]["method"], checkpoint["epoch"] + 1
    if method != cfg.method:
        raise InputError(f"{path} holds a block of {method}, not of {cfg.method}.")
    if checkpoint["global_step"] and epochs >= cfg.max_epochs:
        raise InputError(f"{path} has already had {epochs} epochs. Raise max_epochs.")


def load_images(cfg: Config) -> tuple[ImageSet, ImageSet | None]:
    train, held_out = training_splits(cfg)
    train = take_in(train, cfg.data, count_workers(cfg))
    _check_batch(cfg, len(train))
    train = with_orbits(train, cfg.data)
    if train.orbits is not None and train.count_orbits() < 2:
        raise InputError(f"{cfg.data.train_path} gives one orbit, and training needs two or more.")
    if cfg.data.orbits == "files" and cfg.method_kwargs.get("rectify"):
        _note_missing_canonicals(train)
    return train, take_in(held_out, cfg.data, count_workers(cfg)) if held_out else None


def training_splits(cfg: Config) -> tuple[ImageSet, ImageSet | None]:
    train, held_out = load_splits(cfg.data)
    if cfg.data.no_labels:
        train, held_out = replace(train, labels=np.full(len(train), UNLABELLED), classes=[]), None
    if cfg.data.fraction > 0:
        train = train.sample(cfg.data.fraction)
    if cfg.data.max_orbits:
        train = train.some_orbits(cfg.data.max_orbits)
    if cfg.data.class_orbits and (train.labels == UNLABELLED).any():
        raise InputError("data.class_orbits needs a label on every training image.")
    _check_batch(cfg, len(train))
    return train, held_out and held_out.labelled()


def _note_missing_canonicals(images: ImageSet) -> None:
    marked = 0 if images.is_canonical is None else images.is_canonical.sum()
    if missing := images.count_orbits() - marked:
        log.warning("%d orbit(s) have no canonical image, so their first stands in.", missing)


def _check_batch(cfg: Config, images: int) -> None:
    if cfg.optimizer.batch_size < 2:
        raise InputError("optimizer.batch_size must be at least 2, for the batch's statistics.")
    if (size := cfg.data.epoch_size or images) < whole_batch(cfg):
        raise InputError(
            f"There are {size} training images, fewer than a batch of {whole_batch(cfg)}. "
            "Lower optimizer.batch_size."
        )
    if size // whole_batch(cfg) * cfg.share_of_an_epoch < 1:
        raise InputError(
            f"limit_train_batches={cfg.limit_train_batches} leaves no batch of the {size} training "
            "images. Lower optimizer.batch_size, or set limit_train_batches=null."
        )

"""Trains the blocks of a run that are not finished yet."""

import logging
from pathlib import Path

from guess_solo.config.hardware import trainer_hardware
from guess_solo.config.schema import Config
from guess_solo.data.image_set import ImageSet
from guess_solo.data.inventory import take_inventory
from guess_solo.data.sources.published import TRAINING_IMAGES
from guess_solo.data.splits import ask_about_labels, named_splits
from guess_solo.methods.digest import code_digest
from guess_solo.runs.folder import Run
from guess_solo.runs.input_sizes import check_sizes
from guess_solo.solo.lightning import is_rank_zero
from guess_solo.training.block import train_block
from guess_solo.training.continuing import check_continuable, check_starting_point, how_to_continue
from guess_solo.training.cost import warn_of_long_run
from guess_solo.training.images import load_images
from guess_solo.training.launching import check_launcher

log = logging.getLogger(__name__)


def pretrain(cfg: Config) -> Run:
    """Start or continue the run that `cfg` names."""
    run = Run.of(cfg)
    check_continuable(run, cfg)
    if not run.is_started():
        check_sizes(cfg)
    hardware = trainer_hardware(cfg)
    check_launcher(cfg)
    is_new = is_rank_zero() and not run.is_started()
    if is_new and cfg.data.is_published:  # Before any download.
        warn_of_long_run(cfg, TRAINING_IMAGES[cfg.data.dataset])
    named, blocks = named_splits(cfg.data), range(cfg.ensemble.size)
    if is_new and not cfg.data.is_published:
        ask_about_labels(named[0], cfg.data)
        warn_of_long_run(cfg, len(named[0]))
    if is_rank_zero():  # Its refusal ends the other ranks.
        inventory = {} if cfg.data.is_published else take_inventory(named[0])
        if cfg.resume_from_checkpoint and not run.is_started():
            check_starting_point(cfg, Path(cfg.resume_from_checkpoint), inventory)
        run.check_images(inventory, how_to_continue(run, cfg), not cfg.data.no_labels)
    train, held_out = load_images(cfg, named)

    with run.locked(blocks if is_rank_zero() else []):
        check_continuable(run, cfg)  # Another process may have started the run meanwhile.
        unfinished = [block for block in blocks if not run.is_finished(block)]
        log.info(
            "%s on %d images%s (classes: %d; %s, %s)",
            *(cfg.method, len(train), _describe_orbits(train, cfg), len(train.classes)),
            *(hardware["accelerator"], hardware["precision"]),
        )
        if is_rank_zero():
            run.write_config(cfg)
            run.write_inventory(inventory)
            run.write_code_digest(code_digest(cfg))
        for block in blocks:
            if block in unfinished:
                train_block(cfg, block, (train, held_out))
            else:
                log.info("block-%d is already trained", block)
    return run


def _describe_orbits(images: ImageSet, cfg: Config) -> str:
    kind = "generated " if cfg.data.orbits == "affine" else ""
    return "" if images.orbits is None else f" in {images.count_orbits()} {kind}orbits"

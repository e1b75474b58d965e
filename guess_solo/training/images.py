"""The images that a run trains on, and those that its online probe is scored on."""

import contextlib

from guess_solo.config.hardware import count_workers, whole_batch
from guess_solo.config.schema import Config
from guess_solo.data.affine import with_orbits
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.reading import MAX_DECODED_BYTES, begins_large, read_squares, readable
from guess_solo.data.splits import (
    Splits,
    check_class_spellings,
    check_read,
    labelled_only,
    named_splits,
    naming_lost_classes,
    with_validation,
)
from guess_solo.errors import InputError
from guess_solo.methods.registry import method_class
from guess_solo.models.sizes import sides


def load_images(cfg: Config, named: Splits | None = None) -> Splits:
    """Both splits, read and ready to train on. `named` spares a second listing of them."""
    return read_splits(cfg, *training_splits(cfg, named))


def read_splits(cfg: Config, listed: ImageSet, held_out: ImageSet | None) -> Splits:
    uses_labels = method_class(cfg.method).uses_labels
    with naming_lost_classes(listed, cfg.data) if uses_labels else contextlib.nullcontext():
        train = _read(listed, cfg)
    if uses_labels:
        check_read(listed, train.class_counts(), cfg.data.place)
    _check_batch(cfg, len(train))
    train = with_orbits(train, cfg.data)
    if train.orbits is not None and train.count_orbits() < 2:
        raise InputError(f"{cfg.data.place} gives one orbit, and training needs two or more.")
    return train, readable(held_out, cfg.data, count_workers(cfg)) if held_out else None


def _read(images: ImageSet, cfg: Config) -> ImageSet:
    data, threads = cfg.data, count_workers(cfg)
    if isinstance(data.square, int):
        return read_squares(images, data.square, data, threads)
    side = 2 * max(max(sides(view.crop_size)) for view in cfg.augmentations)
    squares_fit = data.square and len(images) * data.bytes_of(side) <= MAX_DECODED_BYTES
    if not (squares_fit and begins_large(images)):  # Large images would be decoded twice.
        images = readable(images, data, threads, may_trust=True)
    is_small = images.pixels is not None and max(images.pixels.shape[1:3]) <= side
    return read_squares(images, side, data, threads) if squares_fit and not is_small else images


def training_splits(cfg: Config, named: Splits | None = None, is_trained: bool = True) -> Splits:
    """Both splits, listed but not read. If anything `is_trained`, they must fill a batch."""
    train, held_out = with_validation(named or named_splits(cfg.data), cfg.data)
    if cfg.data.no_labels:
        train, held_out = train.unlabelled(), None
    check_class_spellings(train, cfg.data)
    if method_class(cfg.method).uses_labels:
        train = labelled_only(train, cfg.data)
    if cfg.data.fraction > 0:
        train = train.sample(cfg.data.fraction)
    if cfg.data.max_orbits:
        train = train.some_orbits(cfg.data.max_orbits)
    if cfg.data.class_orbits and (train.labels == UNLABELLED).any():
        raise InputError("data.class_orbits needs a label on every training image.")
    if is_trained:
        _check_batch(cfg, len(train))
    return train, held_out and held_out.labelled()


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

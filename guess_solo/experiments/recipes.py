"""Turns a row of an experiment into the config of its run."""

import copy
import functools
from collections.abc import Sequence

from omegaconf import DictConfig

from guess_solo.data.options import SOURCE_KEYS
from guess_solo.errors import InputError
from guess_solo.experiments.request import Request
from guess_solo.experiments.sources import Source
from guess_solo.experiments.spec import Row, Scale
from guess_solo.runs.compose import compose, resolve
from guess_solo.runs.schema import Config

LARGE_BACKBONE, LARGE_PROJECTOR = "resnet50", 2048

FLAGS_FOR_KEYS = {
    "name": "--out",
    "checkpoint.dir": "--runs",
    "checkpoint.enabled": "--runs",
    "resume_from_checkpoint": "--runs",
    "method": "--rows",
    "ensemble.size": "--rows",
    "seed": "--seeds",
    "scale": "--scale",
    "devices": "--devices",
    "num_nodes": "--nodes",
    "data.dataset": "--datasets",
    "data.train_path": "--datasets",
    "data.val_path": "--datasets",
    "data.val_fraction": "--datasets",
    "evaluation.shots": "the key shots of its file",
}


def check_overrides(overrides: Sequence[str]) -> None:
    for item in overrides:
        if flag := FLAGS_FOR_KEYS.get(item.lstrip("+").partition("=")[0]):
            raise InputError(f"An experiment sets {item.partition('=')[0]} itself. See {flag}.")


def row_config(row: Row, source: Source, epochs: int, scale: Scale, request: Request) -> Config:
    """From weakest to strongest: recipe, data set, scale, row, and the user's overrides."""
    check_overrides(row.set)
    cfg = copy.deepcopy(_recipe(row.recipe, scale.group))
    is_large = source.known.is_large and not scale.is_reduced
    keys = SOURCE_KEYS if source.data.orbits else SOURCE_KEYS - {"orbits"}
    cfg.data = {**cfg.data, **source.data.model_dump(include=keys)}
    cfg.max_epochs = scale.shorten(epochs)
    if is_large:
        cfg.backbone.name = LARGE_BACKBONE
    cfg.optimizer.batch_size = scale.batch_size or cfg.optimizer.batch_size
    if rate := row.rate or scale.rates.get(cfg.method) or scale.rates.get("default"):
        cfg.optimizer.lr = rate * 256 / cfg.optimizer.batch_size

    kwargs = cfg.method_kwargs
    if "ae_pretrain_epochs" in kwargs:
        kwargs.ae_pretrain_epochs = scale.shorten(kwargs.ae_pretrain_epochs)
    if cfg.method.startswith(("guess", "barlow_twins")):  # The baselines keep their own heads.
        for key in ("proj_hidden_dim", "proj_output_dim"):
            width = LARGE_PROJECTOR if is_large else scale.projector or kwargs[key]
            kwargs[key] = round(width * row.projector)

    views, ordinary = [], cfg.augmentations[0].crop_size
    for index, view in enumerate(cfg.augmentations):
        size = source.known.sizes[view.crop_size != ordinary]
        settings = [f"crop_size={size}", *source.known.views, *row.views]
        views += [f"augmentations.{index}.{setting}" for setting in settings]

    own = scale.methods.get(cfg.method, [])
    scoring = ["evaluation.affine=true"] if source.data.orbits == "affine" else []
    config = resolve(cfg, [*views, *scoring, *scale.set, *own, *row.set, *request.overrides])
    config.ensemble.size = row.blocks
    config.checkpoint.dir = str(request.runs.resolve())
    config.wandb.group = config.wandb.group or request.name
    _spread_over_ranks(config, request)
    return config


@functools.cache
def _recipe(name: str, group: str) -> DictConfig:
    return compose(name, [f"scale={group}"])


def _spread_over_ranks(cfg: Config, request: Request) -> None:
    """The protocol fixes the whole batch, however many devices share it."""
    ranks = request.devices * request.nodes
    if cfg.optimizer.batch_size % ranks:
        raise InputError(f"{ranks} devices cannot share a batch of {cfg.optimizer.batch_size}.")
    cfg.optimizer.batch_size //= ranks
    cfg.devices, cfg.num_nodes = request.devices, request.nodes

"""Turns a row of an experiment into the config of its run."""

import math
from collections.abc import Sequence
from typing import Any

from guess_solo.config.compose import SHIPPED, read_recipe, split_overrides
from guess_solo.config.overrides import key_of, overridden
from guess_solo.config.schema import Config
from guess_solo.config.section import Role
from guess_solo.errors import InputError
from guess_solo.experiments.data_sets import DataSet
from guess_solo.experiments.request import Request
from guess_solo.experiments.spec import Part, RowSpec, Scale
from guess_solo.methods.base import AUTOENCODER_EPOCHS, usual_autoencoder_epochs
from guess_solo.methods.registry import method_class
from guess_solo.training.configuring import resolve

LARGE_BACKBONE, LARGE_PROJECTOR = "resnet50", 2048

FLAGS_FOR_KEYS = {
    "name": "--out",
    "checkpoint.dir": "--runs",
    "checkpoint.enabled": "--runs",
    "resume_from_checkpoint": "--runs",
    "method": "--rows, or a row's method",
    "ensemble.size": "--rows",
    "seed": "--seeds",
    "scale": "--scale",
    "devices": "--devices",
    "num_nodes": "--nodes",
    "data.dataset": "--datasets",
    "data.train_path": "--datasets",
    "data.val_path": "--datasets",
    "data.val_fraction": "--datasets",
    "data.set_aside": "--datasets",
    "evaluation.shots": "the key shots of its file",
}


def check_overrides(overrides: Sequence[str]) -> None:
    for item in overrides:
        if flag := FLAGS_FOR_KEYS.get(key_of(item)):
            raise InputError(f"An experiment sets {item.partition('=')[0]} itself. See {flag}.")


def row_config(
    row: RowSpec,
    source: DataSet,
    part: Part,
    epochs: int,
    scale: Scale,
    request: Request,
) -> Config:
    """A row's config. From weakest to strongest: recipe, data set, scale, row and overrides.

    Another batch size leaves the rate as it is.
    """
    check_overrides(row.set)
    values, own_changes = _recipe_of(row, scale, [*row.set, *request.overrides])
    method, optimizer, kwargs = values["method"], values["optimizer"], values["method_kwargs"]
    is_large = source.known.is_large and not scale.is_reduced
    images = source.data.values_of(Role.SOURCE)
    images |= source.data.model_dump(mode="json", include={"channels", "bands"})
    values["data"] |= images | {"orbits": images["orbits"] or values["data"].get("orbits")}
    values["max_epochs"] = scale.shorten(epochs)
    if is_large:
        values["backbone"]["name"] = LARGE_BACKBONE
    optimizer["batch_size"] = scale.batch_size or optimizer["batch_size"]
    rate = row.rate or _usual_rate(values, scale)

    recipes_pretraining = kwargs.pop(AUTOENCODER_EPOCHS, None)
    if method_class(method).has_protocol_projector:  # Most baselines keep their own heads.
        for key in ("proj_hidden_dim", "proj_output_dim"):
            width = LARGE_PROJECTOR if is_large else scale.projector or kwargs[key]
            kwargs[key] = round(width * row.projector)

    views, ordinary = [], values["augmentations"][0]["crop_size"]
    for index, view in enumerate(values["augmentations"]):
        size = source.known.sizes[view["crop_size"] != ordinary]
        settings = [f"crop_size={size}", *source.known.views, *row.views]
        views += [f"augmentations.{index}.{setting}" for setting in settings]

    scoring = ["evaluation.affine=true"] if source.data.orbits == "affine" else []
    changes = [*views, *scoring, *scale.set, *scale.methods.get(method, []), *own_changes]
    values = overridden(values, changes)
    if recipes_pretraining is None:
        recipes_pretraining = usual_autoencoder_epochs(method_class(method))
    if recipes_pretraining is not None and values["method_kwargs"].get(AUTOENCODER_EPOCHS) is None:
        length = _autoencoder_epochs(recipes_pretraining, values["max_epochs"], part, epochs, scale)
        values["method_kwargs"][AUTOENCODER_EPOCHS] = length * row.autoencoder_length
    config = resolve(values, is_protocol=True)
    if not any(map(_sets_the_rate, changes)):
        images_a_step = config.optimizer.batch_size * config.accumulate_grad_batches
        config.optimizer.lr = rate * 256 / images_a_step
    elif row.rate:
        raise InputError(
            f"The row's rate is {row.rate:g}, and optimizer.lr sets another. Keep one."
        )
    config.ensemble.size = row.blocks
    config.checkpoint.dir = str(request.runs.resolve())
    config.wandb.group = config.wandb.group or request.name
    _spread_over_ranks(config, request)
    return config


def _recipe_of(
    row: RowSpec, scale: Scale, overrides: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """The row's recipe under the overrides that choose files, and the overrides that are left."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    recipe, first = row.recipe or shipped.get(str(row.method)), [f"scale={scale.group}"]
    if not recipe:
        recipe = shipped["barlow_twins"]
        first += ["~method_kwargs.lamb", "~method_kwargs.scale_loss"]
    for_hydra, others = split_overrides(recipe, overrides)
    values = read_recipe(recipe, [*first, *for_hydra])
    return values | {"method": row.method or values["method"]}, others


def _autoencoder_epochs(usual: int, max_epochs: Any, part: Part, epochs: int, scale: Scale) -> int:
    """The pretraining of a row in the column for `epochs`, whose training lasts `max_epochs`.

    It is the protocol's at this scale, and shrinks with a training that the user has shortened.
    """
    if part.autoencoder_share:
        usual_training, full = epochs, scale.shorten(epochs * part.autoencoder_share)
    else:
        usual_training = epochs if epochs in part.epochs else max(part.epochs)
        full = scale.shorten(usual)
    if not isinstance(max_epochs, int):  # The schema will name the fault.
        return full
    return math.ceil(full * min(1, max_epochs / scale.shorten(usual_training)))


def _usual_rate(recipe: dict[str, Any], scale: Scale) -> float:
    """The scale's rate for this method, unless the recipe sets one of its own."""
    method, optimizer = recipe["method"], recipe["optimizer"]
    inherited = read_recipe("guess", [f"scale={scale.group}"])["optimizer"]["lr"]
    of_scale = scale.rates.get(method) or scale.rates.get("default")
    if of_scale and optimizer["lr"] == inherited:
        return of_scale
    return (
        optimizer["lr"] * optimizer["batch_size"] * recipe.get("accumulate_grad_batches", 1) / 256
    )


def _sets_the_rate(override: str) -> bool:
    is_section = key_of(override) == "optimizer" and "lr" in overridden({}, [override])["optimizer"]
    return is_section or key_of(override) == "optimizer.lr"


def _spread_over_ranks(cfg: Config, request: Request) -> None:
    """Divide the batch among the devices, since the protocol fixes the whole batch."""
    ranks = request.devices * request.nodes
    if cfg.optimizer.batch_size % ranks:
        raise InputError(f"{ranks} devices cannot share a batch of {cfg.optimizer.batch_size}.")
    cfg.optimizer.batch_size //= ranks
    cfg.devices, cfg.num_nodes = request.devices, request.nodes

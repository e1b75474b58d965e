"""Builds the backbone that a config names: one of ours, of timm's or of solo-learn's."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import solo
from omegaconf import DictConfig, OmegaConf
from torch import nn

from guess_solo.errors import InputError
from guess_solo.host.discovery import IS_MAIN
from guess_solo.models.backbones import (
    RESNETS,
    SIZED_FAMILIES,
    Stem,
    count_features,
    create_backbone,
    stem_for,
)


def plain(cfg: DictConfig, key: str) -> dict[str, Any]:
    """A config section in built-in types, which checkpoints can hold. Empty if it is absent."""
    section = OmegaConf.select(cfg, key)
    return cast(dict[str, Any], OmegaConf.to_container(section, resolve=True)) if section else {}


def image_size(cfg: DictConfig) -> int:
    return cfg.augmentations[0].crop_size


def build_backbone(cfg: DictConfig, **more: Any) -> nn.Module:
    """A freshly initialised backbone whose `num_features` is the width of its output."""
    name, size, kwargs = cfg.backbone.name, image_size(cfg), plain(cfg, "backbone.kwargs")
    create = _solo_constructor(cfg) or partial(create_backbone, name, size, _stem(cfg))
    if name.startswith(SIZED_FAMILIES):
        kwargs.setdefault("img_size", size)
    try:
        backbone = create(**kwargs, **more)
        backbone.num_features = count_features(backbone, size)  # type: ignore[assignment]
    except (TypeError, RuntimeError, AssertionError) as error:
        raise InputError(
            f"Cannot build {name} for {size} px images with backbone.kwargs={kwargs}: {error}"
        ) from error
    return backbone


def _solo_constructor(cfg: DictConfig) -> Callable[..., nn.Module] | None:
    name, base = cfg.backbone.name, solo.methods.BaseMethod
    if name in RESNETS:
        return None
    if IS_MAIN:
        return partial(base._BACKBONES[name], cfg.method) if name in base._BACKBONES else None
    return getattr(solo.utils.backbones, name) if name in base._SUPPORTED_ENCODERS else None


def _stem(cfg: DictConfig) -> Stem:
    if stem := cfg.backbone.get("stem"):
        return stem
    # Our commands always name the stem, so this is solo-learn's own script. Its main_linear.py
    # will load these weights into its own CIFAR stem.
    return "solo" if cfg.data.dataset in ("cifar10", "cifar100") else stem_for(image_size(cfg))

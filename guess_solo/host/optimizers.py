"""solo-learn's optimisers, alike on both of its versions."""

from typing import Any

import timm.optim
import torch
from torch.optim import Optimizer

from guess_solo.errors import InputError

Group = dict[str, Any]


def create_optimizer(
    name: str, groups: list[Group], exclude_bias_n_norm_wd: bool, **settings: Any
) -> Optimizer:
    """Build `optimizer.name` over a method's `learnable_params`."""
    groups = [{**group, "params": list(group["params"])} for group in groups]
    if exclude_bias_n_norm_wd:
        groups = _set_for_bias_and_norm(groups, weight_decay=0)
    if name in ("sgd", "lars"):
        settings.setdefault("momentum", 0.9)
    create: Any = {
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
        "sgd": torch.optim.SGD,
        "lars": _lars,
    }[name]
    try:
        return create(groups, **settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"optimizer.kwargs do not suit {name}: {error}") from error


def _lars(
    groups: list[Group],
    eta: float = 1e-3,
    clip_lr: bool = False,
    exclude_bias_n_norm: bool = False,
    **settings: Any,
) -> Optimizer:
    """timm's LARS under solo-learn's argument names. The release's own trains as plain SGD."""
    if exclude_bias_n_norm:
        groups = _set_for_bias_and_norm(groups, weight_decay=0, always_adapt=False)
    return timm.optim.Lars(
        groups, trust_coeff=eta, trust_clip=clip_lr, always_adapt=True, **settings
    )


def _set_for_bias_and_norm(groups: list[Group], **settings: Any) -> list[Group]:
    split = []
    for group in groups:
        weights = [p for p in group["params"] if p.ndim > 1]
        others = [p for p in group["params"] if p.ndim <= 1]
        name = f"{group.get('name', 'head')}_no_decay"
        split += [group | {"params": weights}, group | settings | {"params": others, "name": name}]
    return [group for group in split if group["params"]]

"""Optimisers, and the schedules of their rates."""

from collections.abc import Callable
from typing import Any

import timm.optim
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from guess_solo.config.schedule import Schedule
from guess_solo.errors import InputError
from guess_solo.optim.muon import Muon

Group = dict[str, Any]


def create_optimizer(
    name: str,
    groups: list[Group],
    exclude_bias_n_norm_wd: bool,
    may_fuse: bool = False,
    **settings: Any,
) -> Optimizer:
    """Build `optimizer.name` over a method's `learnable_params`."""
    # The log of rates needs a name for each group, which some of solo-learn's lack.
    groups = [
        {"name": f"group_{place}", **group, "params": list(group["params"])}
        for place, group in enumerate(groups)
    ]
    if exclude_bias_n_norm_wd:
        groups = _set_for_bias_and_norm(groups, weight_decay=0)
    if name in ("sgd", "lars"):
        settings.setdefault("momentum", 0.9)
    if may_fuse and name in ("adam", "adamw") and "foreach" not in settings:
        settings.setdefault("fused", True)
    create: Any = {
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
        "muon": Muon,
        "sgd": torch.optim.SGD,
        "lars": _lars,
    }[name]
    try:
        optimizer = create(groups, **settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"optimizer.kwargs do not suit {name}: {error}") from error
    _stay_as_built(optimizer)
    return optimizer


def _stay_as_built(optimizer: Optimizer) -> None:
    """Keep this start's kernel and memory layout when an earlier start's state is loaded."""
    kernel = {key: optimizer.defaults.get(key) for key in ("fused", "foreach")}

    def keep_kernel(_: Optimizer, state: dict[str, Any]) -> dict[str, Any]:
        return state | {"param_groups": [group | kernel for group in state["param_groups"]]}

    def keep_layout(optimizer: Optimizer) -> None:
        # A fused kernel pairs up values by their place in memory, whatever the strides say.
        for parameter, state in optimizer.state.items():
            for key, value in state.items():
                if isinstance(value, torch.Tensor) and value.ndim > 1:
                    state[key] = torch.empty_like(parameter).copy_(value)

    optimizer.register_load_state_dict_pre_hook(keep_kernel)
    optimizer.register_load_state_dict_post_hook(keep_layout)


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
        name = f"{group['name']}_no_decay"
        split += [group | {"params": weights}, group | settings | {"params": others, "name": name}]
    return [group for group in split if group["params"]]


def create_scheduler(
    schedule: Schedule, optimizer: Optimizer, steps_per_epoch: int, steps: int
) -> LambdaLR:
    """A per-step scheduler. Groups marked `static_lr`, as SimSiam's predictor is, stay put."""

    def factor(base: float, is_static: bool) -> Callable[[int], float]:
        if is_static or base == 0:
            return lambda step: 1.0
        return lambda step: schedule.rate(base, step, steps_per_epoch, steps) / base

    groups = optimizer.param_groups
    return LambdaLR(optimizer, [factor(g["lr"], g.get("static_lr", False)) for g in groups])

"""Looks up a method in solo-learn's registry, as a class that takes main's config."""

import functools
import inspect
import re
from typing import Any

import solo
from omegaconf import DictConfig

from guess_solo.errors import InputError, suggest
from guess_solo.host import release
from guess_solo.host.backbones import plain
from guess_solo.host.discovery import IS_MAIN
from guess_solo.host.method import Foundation
from guess_solo.host.repairs import REPAIRS, CommonLossName

METHODS: dict[str, Any] = solo.methods.METHODS


def _registered(name: str) -> Any:
    names = sorted(set(METHODS) - {"base", "linear"})
    if name not in names:
        raise InputError(f"Unknown method {name}.{suggest(name, names)} Known: {', '.join(names)}.")
    return METHODS[name]


def baseline_options(name: str) -> dict[str, Any]:
    """The `method_kwargs` of one of solo-learn's methods, each with its default or else None."""
    method = _registered(name)
    if not IS_MAIN:
        return release.method_defaults(method)
    # Main declares its keys only by reading them.
    keys = dict.fromkeys(re.findall(r"cfg\.method_kwargs\.(\w+)", inspect.getsource(method)))
    sections = ("backbone", "data", "method_kwargs", "momentum", "optimizer", "scheduler")
    empty = DictConfig({section: {} for section in sections})
    return keys | plain(method.add_and_assert_specific_cfg(empty), "method_kwargs")


@functools.cache
def method_class(name: str) -> Any:
    """One of our methods as it is, or a thin subclass of solo-learn's that mends its faults."""
    method = _registered(name)
    if issubclass(method, Foundation):
        return method
    if not IS_MAIN:
        method = _taking_config(method)
    repairs = (REPAIRS[name],) if name in REPAIRS else ()
    return type(METHODS[name].__name__, (CommonLossName, *repairs, method, Foundation), {})


def _taking_config(method: Any) -> Any:
    has_momentum = issubclass(method, solo.methods.base.BaseMomentumMethod)
    hooks = (release.MomentumHooks,) if has_momentum else ()

    class TakingConfig(release.MainNames, release.Lightning2Hooks, *hooks, method):  # type: ignore[misc]
        def __init__(self, cfg: DictConfig) -> None:
            momentum = release.momentum_arguments(cfg) if has_momentum else {}
            # Each class takes its own arguments and hands `cfg` on, down to `Foundation`.
            super().__init__(cfg=cfg, **momentum, **plain(cfg, "method_kwargs"))

    return TakingConfig

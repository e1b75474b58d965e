"""GUESS self-supervised learning and majority-vote ensembles for solo-learn."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guess_solo.api.adapting import adapt
    from guess_solo.api.model import load
    from guess_solo.api.training import prepare, pretrain

__all__ = [
    "adapt",
    "callbacks",
    "data",
    "evaluation",
    "load",
    "losses",
    "methods",
    "prepare",
    "pretrain",
]

_FUNCTIONS = {"adapt": "adapting", "load": "model", "prepare": "training", "pretrain": "training"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the losses and `--help` stay light."""
    if name in _FUNCTIONS:
        return getattr(importlib.import_module(f"{__name__}.api.{_FUNCTIONS[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

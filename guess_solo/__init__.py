"""GUESS self-supervised learning and majority-vote ensembles for solo-learn."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guess_solo.downstream.model import load

__all__ = ["evaluation", "load", "losses", "methods"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that the losses and `--help` stay light."""
    if name == "load":
        return importlib.import_module(f"{__name__}.downstream.model").load
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""GUESS self-supervised learning and majority-vote ensembles for solo-learn."""

import importlib
from types import ModuleType

__all__ = ["evaluation", "losses", "methods"]


def __getattr__(name: str) -> ModuleType:
    """Import subpackages on first use, so that the losses and `--help` stay light."""
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

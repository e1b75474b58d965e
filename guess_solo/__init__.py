"""GUESS self-supervised learning and majority-vote ensembles for solo-learn."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guess_solo.api import prepare, pretrain
    from guess_solo.classify.adapt.adapting import adapt
    from guess_solo.classify.estimators import ImageClassifier, ImageFeatures
    from guess_solo.classify.model import load

__all__ = [
    "ImageClassifier",
    "ImageFeatures",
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

_MODULES = {
    "ImageClassifier": "classify.estimators",
    "ImageFeatures": "classify.estimators",
    "adapt": "classify.adapt.adapting",
    "load": "classify.model",
    "prepare": "api",
    "pretrain": "api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the losses and `--help` stay light."""
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

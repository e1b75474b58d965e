"""From a config's `method` to its class and its checked options."""

import functools
from typing import Any

from guess_solo.errors import InputError, suggest
from guess_solo.methods.base import with_autoencoder_epochs, without_idle_keys
from guess_solo.methods.outside import import_class, is_reference
from guess_solo.solo.baselines import METHODS, ONLY_ON_MAIN, adapt, is_solo_method
from guess_solo.solo.module import BlockModule

_adapt_once = functools.cache(adapt)


def method_class(name: str) -> type[BlockModule]:
    """A class on our base as it is, and a plain solo-learn method adapted."""
    method = import_class(name) if is_reference(name) else _registered(name)
    if not is_solo_method(method):
        raise InputError(
            f"{name} must be a class that derives from guess_solo.methods.Method, "
            "or from solo-learn's BaseMethod."
        )
    return method if issubclass(method, BlockModule) else _adapt_once(method)


def method_options(name: str, values: dict[str, Any], max_epochs: int) -> dict[str, Any]:
    """`method_kwargs`, checked and with the method's defaults filled in."""
    method = method_class(name)
    values = with_autoencoder_epochs(values, method, max_epochs)
    return method.read_options(name, without_idle_keys(name, values, method))


def _registered(name: str) -> Any:
    names = sorted(set(METHODS) - {"base", "linear"})
    if name in names:
        return METHODS[name]
    if name in ONLY_ON_MAIN:
        raise InputError(
            f"{name} needs solo-learn's main branch: pip install lightning, git clone "
            "https://github.com/vturrisi/solo-learn, and put that folder on PYTHONPATH."
        )
    raise InputError(
        f"Unknown method {name}.{suggest(name, names)} Known: {', '.join(names)}. "
        "Name your own as package.module:Class."
    )

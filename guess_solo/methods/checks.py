"""Checks the `method_kwargs` of any registered method before it is built."""

from typing import Any

from guess_solo.errors import InputError, suggest
from guess_solo.host.registry import baseline_options, method_class
from guess_solo.methods.base import CheckedMethod
from guess_solo.methods.options import without_other_methods_keys


def resolve_method_kwargs(name: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with the method's defaults filled in."""
    method = method_class(name)
    if issubclass(method, CheckedMethod):
        return method.read_options(name, values).model_dump()

    defaults = baseline_options(name)
    values = defaults | without_other_methods_keys(name, values, defaults)
    for key, value in values.items():
        if key not in defaults:
            raise InputError(f"{name} has no method_kwargs.{key}.{suggest(key, defaults)}")
        if value is None:
            raise InputError(f"{name} needs method_kwargs.{key}.")
        if isinstance(value, str) and isinstance(defaults[key], int | float):
            raise InputError(f"method_kwargs.{key}={value!r}: it should be a number.")
    return values

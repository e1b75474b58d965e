"""Finds a user's class by `package.module:Class`."""

import importlib
import operator
import sys
from pathlib import Path
from typing import Any

from guess_solo.config.schema import Config
from guess_solo.errors import InputError, suggest


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def references(cfg: Config) -> set[str]:
    """The outside classes that a config names. Those of a stored run must never be imported."""
    return {
        name for name in (cfg.method, cfg.method_kwargs.get("target", "")) if is_reference(name)
    }


def import_class(reference: str) -> Any:
    """Import a class. Its module may lie in the working directory, as for `python -m`."""
    module_name, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), *name.split(".")]):
        raise InputError(f"{reference} should have the form package.module:Class.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()  # A notebook may just have written the file.
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module is there, and its own traceback is the best help.
        hint = " Leave out the .py." if module_name.endswith(".py") else ""
        raise InputError(
            f"{reference}: there is no module {module_name} in {here} or on Python's path.{hint}"
        ) from None
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{module_name} has no {name}.{suggest(name, vars(module))}") from None

"""Finds a solo-learn: one that is already importable, or else the release that we carry."""

import importlib
import importlib.util
import sys
import warnings
import zipimport
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

RELEASE = Path(__file__).with_name("solo_learn-1.0.2-py3-none-any.whl")

# What the release imports and no longer gets. Only code that we override would use them.
_RETIRED = ("pl_bolts", "pl_bolts.optimizers", "pl_bolts.optimizers.lr_scheduler")


class _ReleaseFinder(MetaPathFinder):
    """Serves `solo` alone. On `sys.path` the wheel would bring its `tests` package as well."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return zipimport.zipimporter(str(RELEASE)).find_spec("solo") if fullname == "solo" else None


def _holds(spec: ModuleSpec | None, subpackage: str) -> bool:
    folders = (spec and spec.submodule_search_locations) or []
    return any(Path(folder, subpackage, "__init__.py").is_file() for folder in folders)


def import_solo() -> bool:
    """Import `solo`, and tell whether it has the API of upstream's main branch."""
    spec = importlib.util.find_spec("solo")
    is_main = _holds(spec, "backbones")
    # A folder or an unrelated package that happens to be called solo does not count.
    if not _holds(spec, "methods"):
        if not RELEASE.is_file():
            raise ImportError("solo-learn is missing. Run `make install` or `pip install .` first.")
        sys.meta_path.insert(0, _ReleaseFinder())
    if is_main and not importlib.util.find_spec("lightning"):
        raise ImportError(f"{spec and spec.origin} needs the lightning package: install it.")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Both versions import through deprecated paths.
        if is_main:
            importlib.import_module("solo")
        else:
            _import_release()
    return is_main


def _import_release() -> None:
    missing = [name for name in _RETIRED if name not in sys.modules]
    if "distutils" not in sys.modules:
        missing.append("distutils")
    for name in missing:
        sys.modules[name] = ModuleType(name)
    if "distutils" in missing:  # Python 3.12 dropped it. DINO names this as the type of two flags.
        vars(sys.modules["distutils"])["util"] = SimpleNamespace(strtobool=bool)
    vars(sys.modules[_RETIRED[-1]]).setdefault("LinearWarmupCosineAnnealingLR", None)
    try:
        importlib.import_module("solo")
    finally:
        for name in missing:
            del sys.modules[name]


IS_MAIN = import_solo()
solo: Any = sys.modules["solo"]

"""Reads a YAML recipe and its overrides, as Hydra does for solo-learn."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra import version
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from guess_solo.config.limits import check_yaml_file
from guess_solo.config.overrides import TEXT_KEYS, key_of, listed, merged, overridden
from guess_solo.errors import InputError, suggest

Recipe = str | os.PathLike[str] | Mapping[str, Any]
"""A file, the name of a shipped one, or what such a file would hold."""

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
"""The recipes' folder: inside the package in a wheel, and beside it in a checkout."""


def compose(
    recipe: Recipe, overrides: Sequence[str] = (), base: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A recipe's values under `base` and then the overrides, with no default filled in."""
    for_hydra, others = split_overrides(recipe, overrides)
    return overridden(merged(read_recipe(recipe, for_hydra), base or {}), others)


def split_overrides(recipe: Recipe, overrides: Sequence[str]) -> tuple[list[str], list[str]]:
    """The overrides that Hydra must apply while it reads the recipe, and the others."""
    folder = _path_of(recipe).parent
    for_hydra = [item for item in listed(overrides) if _needs_hydra(item, folder)]
    return for_hydra, [item for item in overrides if item not in for_hydra]


def read_recipe(recipe: Recipe, for_hydra: Sequence[str]) -> dict[str, Any]:
    """A recipe's values under Hydra's own overrides. References such as `${seed}` stay open."""
    if (path := _path_of(recipe)).parent == SHIPPED and path.is_file():
        return copy.deepcopy(_read_shipped(path, tuple(for_hydra)))
    return _read(path, for_hydra, recipe if isinstance(recipe, Mapping) else None)


def _path_of(recipe: Recipe) -> Path:
    """A recipe's file. A dict stands for a file in the working directory."""
    is_dict = isinstance(recipe, Mapping)
    return Path.cwd() / "<dict>" if is_dict else _find(Path(cast(str, recipe)).expanduser())


def _read(path: Path, for_hydra: Sequence[str], content: Any = None) -> Any:
    try:
        if path.suffix != ".yaml":  # Hydra would not find the file, so hand it the content.
            if content is None:
                check_yaml_file(path)
            content = OmegaConf.load(path) if content is None else OmegaConf.create(dict(content))
            ConfigStore.instance().store(path.name, content)
        with _own_hydra(path.parent):
            return OmegaConf.to_container(hydra.compose(path.name, list(for_hydra)))
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe(error)) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        reason = str(error).split("\n\n")[0] or error.__cause__
        raise InputError(f"Cannot read {path}: {reason}") from error
    except RecursionError:
        raise InputError(f"{path} ends up in its own defaults. Give it another name.") from None


_read_shipped = functools.cache(_read)


class CheckedFiles(FileConfigSource):
    """A source for Hydra that holds each file to our limits, also one that `defaults` brings in."""

    @staticmethod
    def scheme() -> str:
        return "guess-solo"

    def load_config(self, config_path: str) -> ConfigResult:
        if self.is_config(config_path):
            check_yaml_file(Path(self.path, self._normalize_file_name(config_path)))
        return super().load_config(config_path)


@contextlib.contextmanager
def _own_hydra(folder: Path) -> Iterator[None]:
    """Set up a Hydra that finds `folder` and the shipped recipes, and restore the caller's."""
    state = GlobalHydra.instance()
    callers, state.hydra = state.hydra, None  # The caller may be a Hydra application itself.
    try:
        version.setbase("1.2")
        Plugins.instance().register(CheckedFiles)
        search_path = create_config_search_path(f"{CheckedFiles.scheme()}://{folder}")
        Hydra.create_main_hydra2("guess-solo", search_path)
        yield
    finally:
        GlobalHydra.instance().hydra = callers


def _describe(error: yaml.MarkedYAMLError) -> str:
    """A syntax error with its line's `repr`, in which tabs and no-break spaces show."""
    mark: Any = error.context_mark if "expected ':'" in str(error) else error.problem_mark
    line = [*Path(mark.name).read_text(encoding="utf-8").splitlines(), ""][mark.line]
    return f"Cannot read {mark.name}, line {mark.line + 1}, {line!r}: {error.problem}."


def _find(path: Path) -> Path:
    places = [path, Path(f"{path}.yaml")]
    if len(path.parts) == 1:
        places += [SHIPPED / place for place in places]
    for place in places:
        if place.is_file():
            return place.resolve()
    names = sorted(file.name for file in SHIPPED.glob("*.yaml"))
    hint = suggest(path.name, names)
    raise InputError(f"There is no config {path}.{hint} Shipped: {', '.join(names)}.")


def _needs_hydra(item: str, folder: Path) -> bool:
    """Whether an override removes a key, or picks a file from a config group."""
    key, value = key_of(item), item.partition("=")[2]
    has_files = any(any((root / key).glob("*.yaml")) for root in (folder, SHIPPED))
    is_group = bool(key) and has_files and key not in TEXT_KEYS
    return item.startswith("~") or (is_group and not value.startswith(("[", "{")))

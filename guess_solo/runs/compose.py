"""Reads a YAML recipe and its `key=value` overrides into a checked config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from guess_solo.errors import InputError, suggest
from guess_solo.methods.checks import resolve_method_kwargs
from guess_solo.runs.schema import Config

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
"""Inside the package in a wheel, and beside it in a checkout."""

# YAML would read name=007 as the number 7, and a folder called "a: b" as a mapping.
TEXT_KEYS = (
    "name", "backbone.checkpoint", "checkpoint.dir", "data.train_path", "data.val_path",
    "resume_from_checkpoint",
)  # fmt: skip


def load_config(name_or_path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Compose a file, or the shipped recipe of that name, as Hydra does for solo-learn."""
    path = _find(Path(name_or_path).expanduser())
    for_hydra = [item for item in overrides if _needs_hydra(item, path.parent)]
    return resolve(compose(path, for_hydra), [item for item in overrides if item not in for_hydra])


def compose(name_or_path: str | Path, for_hydra: list[str]) -> DictConfig:
    """A recipe as it is written, with Hydra's own overrides and without any default filled in."""
    path = _find(Path(name_or_path).expanduser())
    try:
        if path.suffix != ".yaml":  # Hydra would not find the file, so hand it the content.
            ConfigStore.instance().store(path.name, OmegaConf.load(path))
        # Our Hydra plugin adds SHIPPED to the search path, so any file can build on the recipes.
        with hydra.initialize_config_dir(str(path.parent), version_base="1.2"):
            return hydra.compose(path.name, for_hydra)
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe(error)) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        reason = str(error).split("\n\n")[0] or error.__cause__
        raise InputError(f"Cannot read {path}: {reason}") from error
    except RecursionError:
        raise InputError(f"{path} ends up in its own defaults. Give it another name.") from None


def _describe(error: yaml.MarkedYAMLError) -> str:
    """With the line's `repr`, in which tabs and no-break spaces show."""
    mark: Any = error.context_mark if "expected ':'" in str(error) else error.problem_mark
    line = [*Path(mark.name).read_text(encoding="utf-8").splitlines(), ""][mark.line]
    return f"Cannot read {mark.name}, line {mark.line + 1}, {line!r}: {error.problem}."


def resolve(cfg: DictConfig, overrides: Sequence[str]) -> Config:
    config = override(cfg, overrides)
    # Not part of the schema, because a stored run must open under a solo-learn without its method.
    config.method_kwargs = resolve_method_kwargs(config.method, config.method_kwargs)
    if config.method.startswith("orbit_") and not config.data.class_orbits:
        config.data.orbits = config.data.orbits or "affine"
    return config


def override(cfg: DictConfig, overrides: Sequence[str]) -> Config:
    return Config.parse(overridden(cfg, overrides))


def overridden(cfg: DictConfig, overrides: Sequence[str]) -> dict[str, Any]:
    """Set each `key=value`. A schema checks the keys, so none needs Hydra's leading `+`."""
    OmegaConf.set_struct(cfg, False)
    for item in overrides:
        key, has_value, text = item.lstrip("+").partition("=")
        if not key or not has_value:
            raise InputError(f"Expected key=value, but got {item}.")
        try:
            OmegaConf.update(cfg, key, _value(key, text), merge=True)
        except (OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError) as error:
            raise InputError(f"Cannot set {item}: {str(error).splitlines()[0]}") from error
    try:
        values = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"In the config: {str(error).splitlines()[0]}") from error
    return cast(dict[str, Any], values)


def _value(key: str, text: str) -> Any:
    if key in TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        return text
    return cast(dict, OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"])))["value"]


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
    key, _, value = item.lstrip("+").partition("=")
    has_files = any(any((root / key).glob("*.yaml")) for root in (folder, SHIPPED))
    is_group = bool(key) and has_files and key not in TEXT_KEYS
    return item.startswith("~") or (is_group and not value.startswith(("[", "{")))

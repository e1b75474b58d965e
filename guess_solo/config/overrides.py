"""Sets `key=value` pairs in a config that is not yet checked."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from guess_solo.config.limits import check_references, check_yaml
from guess_solo.errors import InputError

# YAML would read name=007 as the number 7, and a folder called "a: b" as a mapping.
TEXT_KEYS = (
    "name", "backbone.checkpoint", "backbone.weights", "checkpoint.dir", "data.train_path",
    "data.val_path", "data.path_column", "data.label_column", "data.image_root",
    "resume_from_checkpoint",
)  # fmt: skip
LIST_KEYS = ("data.train_path", "data.val_path")


def key_of(override: str) -> str:
    return override.lstrip("+").partition("=")[0]


def listed(overrides: Sequence[str]) -> list[str]:
    """Refuse what Python callers may mistake for a list of `key=value` strings."""
    if isinstance(overrides, str | Mapping) or not all(isinstance(x, str) for x in overrides):
        raise InputError(f"Give overrides as a list such as ['max_epochs=3'], not {overrides!r}.")
    return list(overrides)


def overridden(values: Mapping[Any, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Set each `key=value`. A schema checks the keys, so none needs Hydra's leading `+`."""
    cfg = OmegaConf.create(dict(values))
    for item in overrides:
        key, has_value, text = item.lstrip("+").partition("=")
        if not key or not has_value:
            raise InputError(f"Expected key=value, but got {item}.")
        try:
            OmegaConf.update(cfg, key, _value(key, text), merge=True)
        except InputError:
            raise
        except (OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError) as error:
            raise InputError(f"Cannot set {item}: {str(error).splitlines()[0]}") from error
    check_references(OmegaConf.to_container(cfg))
    try:
        result = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"In the config: {str(error).splitlines()[0]}") from error
    return cast(dict[str, Any], result)


def _value(key: str, text: str) -> Any:
    check_yaml(text, f"The value of {key}")
    if key in LIST_KEYS and text[:1] + text[-1:] == "[]" and not os.path.lexists(text):
        return yaml.load(text, yaml.BaseLoader)  # Every entry stays text.
    if key in TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        return text
    return cast(dict, OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"])))["value"]


def merged(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`values` under `changes`, by section. Unlike OmegaConf, it takes no `${` for a reference."""
    result = dict(values)
    for key, new in changes.items():
        is_section = isinstance(new, Mapping) and isinstance(values.get(key), dict)
        result[key] = merged(values[key], new) if is_section else new
    return result

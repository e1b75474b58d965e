"""Refuses YAML that would take minutes, or all memory, to read."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

import yaml

from guess_solo.config.section import flatten
from guess_solo.errors import InputError

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 20_000
"""The most values of a config, once every alias or reference is written out."""


def check_yaml_file(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a YAML file.")
    check_yaml(path.read_bytes(), str(path))


@functools.lru_cache(maxsize=64)
def check_yaml(text: str | bytes, place: str) -> None:
    """Refuse YAML that is too deep or too large, from the parser's events alone."""
    values, opened, sizes = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    with contextlib.suppress(yaml.YAMLError):
        for event in yaml.parse(text):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
                sizes[event.anchor] = MAX_VALUES + 1  # An alias within its anchor never ends.
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = values - before
            if isinstance(event, yaml.NodeEvent):
                values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if len(opened) > MAX_DEPTH:
                raise InputError(f"{place} is nested over the limit of {MAX_DEPTH} levels deep.")
            if values > MAX_VALUES:
                raise InputError(_too_many(place, "aliases"))


def check_references(config: Any) -> None:
    """Refuse `${key}` references that multiply the values beyond the limit, as aliases can."""
    values = dict(flatten(config))

    @functools.cache
    def size(key: str) -> int:
        names = re.findall(r"\$\{\s*(\.*)([\w.-]+)", str(values[key]))
        targets = [".".join([*key.split(".")[: -len(up) or 0], name]) for up, name in names]
        return 1 + sum(size(k) for t in targets for k in values if f"{k}.".startswith(f"{t}."))

    with contextlib.suppress(RecursionError):  # OmegaConf names a circle itself.
        if sum(map(size, values)) > MAX_VALUES:
            raise InputError(_too_many("The config", "references"))


def _too_many(place: str, cause: str) -> str:
    return f"{place} is over the limit of {MAX_VALUES:,} values, with its {cause} written out."

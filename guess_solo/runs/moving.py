"""Follows the paths that a run has stored, once its project is renamed, moved or copied."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from guess_solo.config.data import Reading
from guess_solo.data.sources.places import list_images
from guess_solo.data.sources.trees import is_there
from guess_solo.data.table import Table
from guess_solo.errors import InputError

COMPARED = 20


class Move(NamedTuple):
    old: str
    new: str
    """The folders that differ, each with a slash at its end."""

    @classmethod
    def between(cls, old: Path, new: Path) -> Self:
        while old.name and old.name == new.name:
            old, new = old.parent, new.parent
        return cls(*(str(folder).rstrip(os.sep) + os.sep for folder in (old, new)))

    def of(self, path: str) -> str:
        return self.new + path.removeprefix(self.old) if path.startswith(self.old) else path

    def follow_copies(self, values: Any) -> Any:
        """As `follow`, but a copy of some images also takes the place of the original."""
        return self.follow(values, lambda old, new: _is_moved(old, new) or _is_copied(old, new))

    def follow(self, values: Any, is_moved: Callable[[Path, Path], bool] | None = None) -> Any:
        """`values` with the new place of each path that is gone from its old one."""
        if isinstance(values, dict):
            return {key: self.follow(value, is_moved) for key, value in values.items()}
        if isinstance(values, list):
            return [self.follow(value, is_moved) for value in values]
        if not isinstance(values, str) or self.old == self.new:
            return values
        # A network may be given as NAME=FILE.
        name, sign, path = ("", "", values) if Path(values).is_absolute() else values.partition("=")
        if (new := self.of(path)) != path and (is_moved or _is_moved)(Path(path), Path(new)):
            return name + sign + new
        return values


def _is_moved(old: Path, new: Path) -> bool:
    return not is_there(old) and is_there(new)


def _is_copied(old: Path, new: Path) -> bool:
    """Whether two folders or tables share an image. Another project's may have the same name."""
    with contextlib.suppress(InputError):
        first, second = (Table(list_images(place, Reading())) for place in (old, new))
        rows = {Path(path).name: row for row, path in enumerate(first.paths)}
        others = {Path(path).name: row for row, path in enumerate(second.paths)}
        for name in sorted(rows.keys() & others.keys())[:COMPARED]:
            if (crc := first.checksum(rows[name])) and crc == second.checksum(others[name]):
                return True
    return False

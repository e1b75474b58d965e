"""Follows the paths that a run has stored, once its project is renamed or moved."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

from guess_solo.data.sources.trees import is_there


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

    def follow(self, values: Any) -> Any:
        """With the new place of each path in `values` that is gone from its old one."""
        if isinstance(values, dict):
            return {key: self.follow(value) for key, value in values.items()}
        if isinstance(values, list):
            return list(map(self.follow, values))
        if not isinstance(values, str) or self.old == self.new:
            return values
        # A network may be given as NAME=FILE.
        name, sign, path = ("", "", values) if values[:1] == os.sep else values.partition("=")
        is_moved = path and not is_there(Path(path)) and is_there(Path(self.of(path)))
        return name + sign + self.of(path) if is_moved else values

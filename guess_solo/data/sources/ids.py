"""Finds the images that a table names inexactly: by their ids, or in another case."""

import contextlib
import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from guess_solo.data.finding import SUFFIXES, find_files
from guess_solo.errors import InputError


def find_by_id(table: Path, wanted: Collection[str]) -> dict[str, str]:
    """For each of these paths, the image further down whose path ends alike."""
    root = Path(os.path.commonpath([os.path.dirname(path) for path in wanted]))  # noqa: PTH120
    matches: dict[str, list[str]] = defaultdict(list)
    for file in find_files(root, SUFFIXES) if root.is_dir() else ():
        parts = file.split("/")
        for tail in (f"{root}/{'/'.join(parts[cut:])}" for cut in range(len(parts))):
            for path in (tail, tail.rpartition(".")[0]):
                if path in wanted:
                    matches[path].append(file)
    if any(len(files) > 1 for files in matches.values()):
        matches = _in_the_likeliest_folder(table, matches)
    for path, files in matches.items():
        if len(files) > 1:
            raise InputError(
                f"In {table}, {Path(path).name} could be {files[0]} or {files[1]}. "
                "Write out each path, in a column called path."
            )
    return {path: f"{root}/{files[0]}" for path, files in matches.items()}


def find_by_spelling(missing: Iterable[str]) -> dict[str, str]:
    """For each of these paths, the one file that Windows or macOS would open by it, if any."""

    @functools.cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found = defaultdict(list)
        with contextlib.suppress(OSError, ValueError):
            for path in folder.iterdir():
                found[_folded(path.name)].append(path)
        return found

    def find(path: Path) -> Path | None:
        if os.path.lexists(path):
            return path
        folder = None if path == path.parent else find(path.parent)
        alike = entries(folder).get(_folded(path.name), []) if folder else []
        return alike[0] if len(alike) == 1 else None

    return {path: str(match) for path in missing if (match := find(Path(path))) and match.is_file()}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _in_the_likeliest_folder(table: Path, matches: dict[str, list[str]]) -> dict[str, list[str]]:
    """`train` and `test` may both count from 1. The one that the table is named after is meant."""
    folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path, files in matches.items():
        for file in files:
            folders[file.rpartition("/")[0].partition("/")[0]][path].append(file)
    named = [name for name in folders if name and name.lower() in table.stem.lower()]
    whole = [name for name in folders if len(folders[name]) == len(matches)]
    return next((folders[names[0]] for names in (named, whole) if len(names) == 1), matches)

"""Finds the tables that other tools leave among a folder's images, and that label them."""

from collections.abc import Iterable
from pathlib import Path

from guess_solo.data import archives
from guess_solo.data.finding import is_clutter
from guess_solo.data.sources.split_names import split_named
from guess_solo.data.sources.trees import TABLE_SUFFIXES, is_table

NAMES = ("metadata.csv", "metadata.jsonl", "_classes.csv")
"""The tables that Hugging Face and Roboflow write."""


def tables_among(place: Path, folders: Iterable[Path]) -> list[Path]:
    """The tables in `place`, or on the way from it to the `folders` of its images.

    A split's may lie one folder up. An archive's only table counts under any name.
    """
    top = place.parent if split_named(place.name) else place
    ways = {
        way for folder in folders for way in (folder, *folder.parents) if way.is_relative_to(top)
    }
    if tables := [way / name for way in sorted(ways) for name in NAMES if is_table(way / name)]:
        return tables
    members = archives.open_archive(place).members if archives.is_archive(place) else ()
    names = [name for name in members if name.lower().endswith(TABLE_SUFFIXES)]
    names = [name for name in names if not any(map(is_clutter, name.split("/")))]
    return [place / names[0]] if len(names) == 1 else []

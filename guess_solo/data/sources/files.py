"""Image files in folders or archives, or listed in tables."""

import contextlib
import copy
import os
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from guess_solo.config.bands import Bands
from guess_solo.data.archives import refuse_if_packed, stamp
from guess_solo.data.bands import read_raw
from guess_solo.data.decoding import read_image, reading
from guess_solo.data.finding import is_image_name
from guess_solo.data.pictures import Picture
from guess_solo.data.raw import Raw
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.columns import ORBIT_TITLES
from guess_solo.data.sources.folder_names import masks_among
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.metadata import tables_among
from guess_solo.data.sources.orbits import Member, classes_by_orbit
from guess_solo.data.sources.parts import (
    joined_labels,
    part_in_table,
    part_in_trees,
    with_their_tables,
)
from guess_solo.data.sources.trees import entries_in, expanded, is_table, is_tree
from guess_solo.errors import InputError


class Files(Source):
    _is_thread_safe = True

    def __init__(
        self,
        paths: Sequence[str],
        labels: Sequence[str | None] = (),
        members: Sequence[Member] = (),
        checks: Iterable[str] = (),
    ) -> None:
        """`checks` are the paths that were drawn at random."""
        self.paths, self.labels, self.members, self.checks = paths, labels, members, set(checks)

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, index: int) -> Picture:
        return self._read(index)

    def label(self, index: int) -> str | None:
        return self.labels[index] if self.labels else None

    def is_random(self, index: int) -> bool:
        return self.paths[index] in self.checks

    def orbit(self, index: int) -> str | None:
        return self.members[index].orbit if self.members else None

    def is_canonical(self, index: int) -> bool:
        return self.members[index].is_canonical

    def name(self, index: int) -> str:
        return self.paths[index]

    def checksum(self, index: int) -> int | None:
        try:
            with reading(self._file(index)) as file:
                return zlib.crc32(file.read())
        except InputError:
            return None

    def without(self, rows: Iterable[int]) -> Self:
        kept, files = sorted(set(range(len(self))).difference(rows)), copy.copy(self)
        files.paths = [self.paths[row] for row in kept]
        files.labels = self.labels and [self.labels[row] for row in kept]
        files.members = self.members and [self.members[row] for row in kept]
        return files

    def _file(self, index: int) -> Path:
        return Path(self.paths[index])

    def _read(self, index: int, draft_side: int | None = None) -> Picture:
        return read_image(self._file(index), draft_side)

    def _raw(self, index: int, bands: Bands | None = None) -> Raw:
        return read_raw(self._file(index), bands)


def files_at(
    places: Sequence[Path],
    has_orbits: bool = False,
    literal: bool = False,
    is_held_out: bool = False,
) -> Files:
    """The images of folders, archives and tables, with their labels.

    Where a table's column gives splits, they are the training images, unless `is_held_out`.
    """
    places = expanded(places)
    trees = list(filter(is_tree, places))
    parts = [part_in_trees(trees, has_orbits, literal)] if trees else []
    if trees and not literal and not has_orbits:
        parts = [with_their_tables(parts[0], trees, is_held_out)]
    for table in (place for place in places if place not in trees):
        if _is_picture(table):
            raise InputError(f"{table} is one picture. Name a folder or a CSV.")
        parts.append(part_in_table(table, has_orbits, literal, is_held_out))
    labels, members = parts[0].labels, parts[0].members
    for part in parts[1:]:
        labels, members = joined_labels(labels, part.labels), members | part.members
    if members:
        labels = classes_by_orbit(members, labels, places[0])
    checks = (path for part in parts for path in part.checks)
    files = Files(list(labels), list(labels.values()), list(members.values()), checks)
    folders = [place if place in trees else place.parent for place in places]
    files._prefix = os.path.commonpath(folders) + os.sep
    files._label_places = {k: v for part in parts[::-1] for k, v in part.label_places.items()}
    files._has_folder_labels, files._label_fault = parts[0].has_folder_labels, parts[0].fault
    return files


def list_images(place: Path) -> list[str]:
    """The absolute paths in a folder, an archive or a table, or that of one picture."""
    if all(map(is_tree, places := expanded([place.absolute()]))) and not _is_packed_picture(place):
        masks = masks_among(paths := entries_in(places))
        return [path for path in paths if path not in masks]
    return [str(place.absolute())] if _is_picture(place) else Listing(place).paths()


def names_labelled_orbits(places: Sequence[Path]) -> bool:
    """Whether a table has a column of orbits, or a folder is laid out as CLASS/ORBIT/IMAGE."""
    if is_tree(place := expanded(places)[0]):
        return any(entry.name.count("/") > 1 for entry in entries_in([place]).values())
    return not _is_picture(place) and bool(Listing(place).columns.titled(ORBIT_TITLES))


def held_out_by_table(place: Path) -> set[str]:
    """The paths that a column holds out: of this table, or of this folder's."""
    with contextlib.suppress(InputError):  # It is raised again when the images are listed.
        tables = [place] if is_table(place) else tables_among(place, [place])
        return {path for table in tables for path in Listing(table).splits()}
    return set()


def _is_packed_picture(place: Path) -> bool:
    return not place.is_file() and stamp(place) is not None and not is_table(place)


def _is_picture(file: Path) -> bool:
    if stamp(file) is None:
        raise InputError(f"There is no folder or file {file}.")
    refuse_if_packed(file)
    return is_image_name(file.name) or _is_packed_picture(file)

"""Image files in folders or archives, or listed in tables."""

import contextlib
import copy
import os
import zlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from guess_solo.config.bands import Bands
from guess_solo.data.archives import refuse_if_packed, stamp
from guess_solo.data.bands import read_raw
from guess_solo.data.decoding import read_image, reading
from guess_solo.data.finding import is_image_name
from guess_solo.data.pictures import Picture
from guess_solo.data.raw import Raw
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.columns import LABEL_TITLES, ORBIT_TITLES, Ambiguous
from guess_solo.data.sources.folder_names import masks_among, without_wrappers
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.metadata import NAMES, tables_among
from guess_solo.data.sources.names import UNLABELLED_NAMES, class_name, non_labels
from guess_solo.data.sources.orbits import (
    Member,
    classes_by_orbit,
    members_in_folders,
    members_in_listing,
)
from guess_solo.data.sources.split_names import split_named
from guess_solo.data.sources.trees import entries_in, expanded, is_table, is_tree
from guess_solo.errors import InputError

Labels = dict[str, str | None]


class Part(NamedTuple):
    """What a table gives, or all folders and archives together."""

    labels: Labels
    members: dict[str, Member]
    label_places: dict[str, str]
    has_folder_labels: bool = False
    checks: Collection[str] = ()
    fault: str = ""
    """Why a table among the images gives no labels."""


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
    parts = [_in_trees(trees, has_orbits, literal)] if trees else []
    if trees and not literal and not has_orbits:
        parts = [_by_their_tables(parts[0], trees, is_held_out)]
    tables = (place for place in places if place not in trees)
    parts += [_in_listing(table, has_orbits, literal, is_held_out) for table in tables]
    labels, members = parts[0].labels, parts[0].members
    for part in parts[1:]:
        labels, members = _joined(labels, part.labels), members | part.members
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


def _joined(first: Labels, second: Labels) -> Labels:
    for path in first.keys() & second.keys():
        if first[path] and second[path] and first[path] != second[path]:
            raise InputError(f"{path} is both {first[path]} and {second[path]}.")
    return {path: first.get(path) or second.get(path) for path in first | second}


def _in_trees(places: list[Path], has_orbits: bool, literal: bool) -> Part:
    entries = entries_in(places)
    for mask in () if literal else masks_among(entries):
        del entries[mask]
    names = {path: entry.name for path, entry in entries.items()}
    # An image's own folder is its orbit, so only one above that is a class.
    below = [name.rpartition("/")[0] if has_orbits else name for name in names.values()]
    below = below if literal or has_orbits else without_wrappers(below)
    pairs = zip(entries.values(), _classes(places[0], below), strict=True)
    found = [class_name(entry.label or folder, literal) for entry, folder in pairs]
    blank = (
        {n for n in set(found) if n.lower() in UNLABELLED_NAMES} if literal else non_labels(found)
    )
    labels = {
        path: name if name and name not in blank else None
        for path, name in zip(names, found, strict=True)
    }
    members = members_in_folders(places[0], names) if has_orbits else {}
    return Part(labels, members, {}, not any(entry.label for entry in entries.values()))


def _tables_in(trees: list[Path], paths: Iterable[str]) -> list[Path]:
    folders = list(map(Path, {path.rpartition(os.sep)[0] for path in paths}))
    return [table for tree in trees for table in tables_among(tree, folders)]


def _by_their_tables(part: Part, trees: list[Path], is_held_out: bool) -> Part:
    """The part with the labels and splits of any tables among its images, not its folders'."""
    labels, places, checks, left_out = Labels(), dict[str, str](), set[str](), set[str]()
    excluded = set[str]()
    is_one_split = any(split_named(tree.name) for tree in trees)
    for table in _tables_in(trees, part.labels):
        try:
            listing = Listing(table)
            if not is_one_split:
                left_out.update(set(listing.paths()) - listing.split(is_held_out))
            if not listing.agrees_with(part.labels):
                labels = _joined(labels, _labels_beside_folders(listing, part.labels))
            places, checks = listing.label_places | places, checks | listing.checks()
            excluded |= listing.excluded()
        except InputError as error:  # Training and embedding need no labels.
            if table.name in NAMES or isinstance(error, Ambiguous):
                fault = f"{error} To take the folders for classes, set data.literal=true."
                kept = (path for path in part.labels if path not in left_out)
                return Part(dict.fromkeys(kept), {}, {}, fault=fault)
    has_labels = any(map(labels.get, part.labels))
    given = (labels if has_labels else part.labels) | dict.fromkeys(excluded)
    kept_labels = {path: given.get(path) for path in part.labels if path not in left_out}
    return Part(kept_labels, {}, places, part.has_folder_labels and not has_labels, checks)


def _labels_beside_folders(listing: Listing, by_folder: Labels) -> Labels:
    """A table's labels. Only a column's title, or flags, can overrule folders of classes."""
    labels, columns = listing.labels(is_asked=False), listing.columns
    is_guessed = len(columns.label_columns(listing.reading, False)) == 1
    if is_guessed and not columns.titled(LABEL_TITLES) and len({*by_folder.values()} - {None}) > 1:
        raise Ambiguous(str(columns.unclear("label", " The folders could be the classes too.")))
    return labels


def _in_listing(file: Path, has_orbits: bool, literal: bool, is_held_out: bool) -> Part:
    if _is_picture(file):
        raise InputError(f"{file} is one picture. Name a folder or a CSV.")
    listing = Listing(file, literal)
    labels = listing.labels() if listing.columns.titled(LABEL_TITLES) or not has_orbits else {}
    labels |= dict.fromkeys(listing.excluded() & labels.keys())
    members = members_in_listing(listing) if has_orbits else {}
    for path in set(listing.paths()) - listing.split(is_held_out) if listing.splits() else ():
        labels.pop(path, None)
        members.pop(path, None)
    return Part(labels, members, listing.label_places, checks=listing.checks())


def _classes(root: Path, files: list[str]) -> list[str]:
    """Each file's top-level folder, or what Tiny ImageNet's list of labels says of it."""
    listing = root / "val_annotations.txt"
    if not listing.is_file():
        return [file.partition("/")[0] if "/" in file else "" for file in files]
    lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    labels = {row[0]: row[1] for row in map(str.split, lines) if len(row) > 1}
    try:
        return [labels[PurePosixPath(file).name] for file in files]
    except KeyError as error:
        raise InputError(f"{listing} gives no class for {error.args[0]}.") from None

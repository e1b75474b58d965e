"""The images and labels that folders and archives give, or that one table does."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from guess_solo.data.classes import UNUSABLE_FLAGS
from guess_solo.data.finding import ANNOTATION
from guess_solo.data.sources.columns import LABEL_TITLES, Ambiguous
from guess_solo.data.sources.folder_names import masks_among, without_wrappers
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.metadata import NAMES, tables_among
from guess_solo.data.sources.names import UNLABELLED_NAMES, class_name, is_unlabelled, non_labels
from guess_solo.data.sources.orbits import Member, members_in_folders, members_in_listing
from guess_solo.data.sources.split_names import split_named
from guess_solo.data.sources.trees import entries_in, other_formats_in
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
    """Why the labels cannot be used, or why a table among the images gives none."""


def joined_labels(first: Labels, second: Labels) -> Labels:
    for path in first.keys() & second.keys():
        if first[path] and second[path] and first[path] != second[path]:
            raise InputError(f"{path} is both {first[path]} and {second[path]}.")
    return {path: first.get(path) or second.get(path) for path in first | second}


def part_in_trees(places: list[Path], has_orbits: bool, literal: bool) -> Part:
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
    if classless := [path for path, entry in entries.items() if entry.label == ""]:
        return Part(labels, members, {}, fault=f"{classless[0]} {UNUSABLE_FLAGS}")
    if any(entry.label for entry in entries.values()):
        return Part(labels, members, {})
    has_classes = not literal and not has_orbits and any(labels.values())
    fault = _unreadable_class(dict(zip(names, below, strict=True))) if has_classes else ""
    return Part(labels, members, {}, True, fault=fault)


def _unreadable_class(names: dict[str, str]) -> str:
    """A message if a folder beside the classes has only images in formats that cannot be read.

    `names` are by path, and begin with the folder of the class.
    """
    classes = {name.partition("/")[0] for name in names.values()}
    for root in sorted({path[: -len(name)] for path, name in names.items() if "/" in name}):
        for file in other_formats_in(Path(root), classes):
            folder = file.partition("/")[0]
            if not ANNOTATION.fullmatch(folder) and not is_unlabelled(folder):
                return (
                    f"No image of the class {folder} is in a format that can be read, such as "
                    f"{root}{file}. Convert them to PNG, JPEG or TIFF. If it is no class, move it "
                    "away or set data.literal=true."
                )
    return ""


def _tables_in(trees: list[Path], paths: Iterable[str]) -> list[Path]:
    folders = list(map(Path, {path.rpartition(os.sep)[0] for path in paths}))
    return [table for tree in trees for table in tables_among(tree, folders)]


def with_their_tables(part: Part, trees: list[Path], is_held_out: bool) -> Part:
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
                labels = joined_labels(labels, _labels_beside_folders(listing, part.labels))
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
    if has_labels:
        return Part(kept_labels, {}, places, checks=checks)
    return part._replace(labels=kept_labels, label_places=places, checks=checks)


def _labels_beside_folders(listing: Listing, by_folder: Labels) -> Labels:
    """A table's labels. Only a column's title, or flags, can overrule folders of classes."""
    labels, columns = listing.labels(is_asked=False), listing.columns
    is_guessed = len(columns.label_columns(listing.reading, False)) == 1
    if is_guessed and not columns.titled(LABEL_TITLES) and len({*by_folder.values()} - {None}) > 1:
        raise Ambiguous(str(columns.unclear("label", " The folders could be the classes too.")))
    return labels


def part_in_table(file: Path, has_orbits: bool, literal: bool, is_held_out: bool) -> Part:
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

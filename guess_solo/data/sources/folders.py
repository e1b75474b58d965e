"""Reads the rows of folders and archives, whose labels are folders' names or a table's in them."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from guess_solo.config.data import Reading
from guess_solo.data import archives
from guess_solo.data.boxes import file_of
from guess_solo.data.labels import UNLABELLED_NAMES
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.masks import named_masks
from guess_solo.data.sources.orbits import in_its_folders_orbit
from guess_solo.data.sources.sheets import read_sheet
from guess_solo.data.sources.split_names import split_named
from guess_solo.data.sources.trees import TABLE_SUFFIXES, entries_in, is_table, without_wrappers
from guess_solo.data.table import Row, Table, without_idle_splits
from guess_solo.errors import Ambiguous, InputError, Question

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "_classes.csv")
"""The tables that Hugging Face and Roboflow leave among the images."""


def read_folders(trees: list[Path], reading: Reading) -> Table:
    """The images of folders and archives, with the text of their labels."""
    table = _by_folder_names(trees, reading)
    if reading.literal or reading.has_orbits:
        return table
    folders = {Path(folder) for folder in {path.rpartition(os.sep)[0] for path in table.paths}}
    files = [file for tree in trees for file in tables_among(tree, folders)]
    is_one_split = any(split_named(tree.name) for tree in trees)
    return _with_metadata(table, files, reading, is_one_split) if files else table


def tables_among(place: Path, folders: Iterable[Path]) -> list[Path]:
    """The tables in `place`, or on the way from it to the `folders` of its images.

    A split's may lie one folder up. An archive's only table counts under any name.
    """
    top = place.parent if split_named(place.name) else place
    on_the_way = {way for folder in folders for way in (folder, *folder.parents)}
    inside = sorted(way for way in on_the_way if way.is_relative_to(top))
    tables = [way / name for way in inside for name in METADATA_NAMES if is_table(way / name)]
    if tables or not archives.is_archive(place):
        return tables
    files = archives.open_archive(place).files
    names = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    return [place / names[0]] if len(names) == 1 else []


def _by_folder_names(trees: list[Path], reading: Reading) -> Table:
    entries = entries_in(trees)
    for mask in () if reading.literal else named_masks(entries):
        del entries[mask]
    names = [entry.name for entry in entries.values()]
    if not reading.literal and not reading.has_orbits:
        names = without_wrappers(names)
    listed = _tiny_imagenet_labels(trees[0], names)

    least_depth = 2 if reading.has_orbits else 1  # An image's own folder is then its orbit.
    rows, class_folders = [], set()
    for (path, entry), name in zip(entries.items(), names, strict=True):
        folder, label = "", entry.label or listed.get(name, "")
        if name.count("/") == reading.group_level:  # The top folder is a group, as in SITE/CLASS.
            name = name.partition("/")[2]
        if not label and name.count("/") >= least_depth:
            folder = name.partition("/")[0]
            class_folders.add(path[: -len(name)] + folder)
        if folder.lower() in UNLABELLED_NAMES:  # Even with `literal`, as it stands for no folder.
            folder = ""
        row = Row(path, label or folder)
        rows.append(in_its_folders_orbit(row, name, trees[0]) if reading.has_orbits else row)
    if reading.has_orbits:
        rows.sort(key=lambda row: row.path)
    return Table(rows, class_folders=frozenset(class_folders))


def _tiny_imagenet_labels(root: Path, names: list[str]) -> dict[str, str]:
    """Each image's class, if `root` has Tiny ImageNet's list of them."""
    listing = root / "val_annotations.txt"
    if not listing.is_file():
        return {}
    lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    labels = {words[0]: words[1] for words in map(str.split, lines) if len(words) > 1}
    try:
        return {name: labels[PurePosixPath(name).name] for name in names}
    except KeyError as error:
        raise InputError(f"{listing} gives no class for {error.args[0]}.") from None


def _with_metadata(table: Table, files: list[Path], reading: Reading, is_one_split: bool) -> Table:
    """The table with what `files` say of its images. Their labels come before the folders'."""
    by_folder = {row.path: row.label for row in table.rows}
    listed: list[Row] = []
    doubt: InputError | None = None
    for file in files:
        try:
            listing = Listing(read_sheet(file), reading)
            try:
                columns = _label_columns(listing, by_folder)
            except Question as question:
                columns, doubt = [], question
            listed += without_idle_splits(listing.labelled_rows(columns))
        except InputError as error:  # An archive's only table may be of something else.
            if file.name in METADATA_NAMES or isinstance(error, Ambiguous):
                doubt = error
    if doubt:
        text, *details = doubt.args
        doubt = type(doubt)(f"{text} To ignore the table, set data.literal=true.", *details)

    by_path = defaultdict[str, list[Row]](list)
    for row in listed:
        by_path[file_of(row.path)].append(row)
    has_labels = any(row.label and file_of(row.path) in by_folder for row in listed)
    uses_folders = not has_labels and not doubt
    rows = []
    for path, folder in by_folder.items():
        for row in by_path.get(path) or [Row(path)]:
            if doubt or not has_labels:
                row = row._replace(label=folder if uses_folders else "")
            rows.append(row._replace(split="") if is_one_split else row)
    class_folders = table.class_folders if uses_folders else frozenset()
    return replace(table, rows=rows, class_folders=class_folders, doubt=doubt)


def _label_columns(listing: Listing, by_folder: dict[str, str]) -> list[int]:
    """The label columns of a table among the images, which may well hold only captions."""
    columns = listing.columns
    if not columns.has_known_labels():
        others = columns.unexplained(listing.path_columns)
        known = [row for row in listing.rows() if by_folder.get(row.path)]
        for column in others if known else ():
            if all(row.line and row.line.cells[column] == by_folder[row.path] for row in known):
                return []  # It repeats the folders.
    try:
        found = columns.labels(listing.path_columns)
    except Question:
        if any(map(columns.may_hold_classes, columns.unexplained(listing.path_columns))):
            raise
        return []
    if len(found) == 1 and not columns.has_known_labels() and len(set(by_folder.values())) > 1:
        raise columns.which_label(found)  # One column of 0 and 1 does not overrule folders.
    return found

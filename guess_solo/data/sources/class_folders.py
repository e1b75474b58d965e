"""Refuses folders that may not be the classes that they were taken for."""

import contextlib
from collections import defaultdict
from pathlib import Path

from guess_solo.config.data import Reading
from guess_solo.data.finding import ANNOTATION
from guess_solo.data.labels import WAY_OUT, class_name, is_unlabelled
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.masks import suspected_mask
from guess_solo.data.sources.sheets import read_sheet
from guess_solo.data.sources.trees import GOOD, TABLE_SUFFIXES, other_formats_in
from guess_solo.data.table import Table
from guess_solo.errors import InputError


def check_class_folders(table: Table) -> None:
    """Refuse a class that cannot be read, masks, and folders that a table beside them belies."""
    labels = {row.path: row.label for row in table.rows if row.label and not row.line}
    if not labels:
        return
    names_by_root = defaultdict[Path, set[str]](set)
    for folder in map(Path, sorted(table.class_folders)):
        names_by_root[folder.parent].add(folder.name)
    for root, names in names_by_root.items():
        _check_formats(root, names)
        _check_tables(root, labels)
    if pair := suspected_mask(labels):
        mask, image = pair
        raise InputError(
            f"Does {Path(mask).parent} hold masks? {mask} has the pixels of one, and the name of "
            f"{image}. If so, move that folder away, or label the images in a table. {WAY_OUT}"
        )


def check_lone_folder(table: Table, name: str, is_confirmed: bool) -> None:
    """Refuse a single class, which is more often a folder that merely holds the images.

    It `is_confirmed` if held-out images have that class beside others.
    """
    if GOOD.fullmatch(name) or is_confirmed:
        return
    folders = [Path(folder) for folder in sorted(table.class_folders)]
    folders = [folder for folder in folders if class_name(folder.name, literal=False) == name]
    if not folders:  # A table has given that label.
        return
    folder = folders[0]
    ways = []
    if any(Path(row.path).parent != folder for row in table.rows if row.label):
        ways.append(f"If the folders in it are the classes, name {folder} itself.")
    if tables := _tables_in(folder.parent):
        ways.append(f"If a table has the labels, name that: {', '.join(map(str, tables))}.")
    ways.append("If all its images are good ones, call it good or set data.literal=true.")
    raise InputError(f"{folder.parent} has only one class folder, {name}. {' '.join(ways)}")


def _check_formats(root: Path, classes: set[str]) -> None:
    for file in other_formats_in(root, classes):
        folder = file.partition("/")[0]
        if not ANNOTATION.fullmatch(folder) and not is_unlabelled(folder):
            raise InputError(
                f"No image of the class {folder} is in a format that can be read, such as "
                f"{root / file}. Convert them to PNG, JPEG or TIFF. If it is no class, move it "
                "away or set data.literal=true."
            )


def _check_tables(root: Path, by_folder: dict[str, str]) -> None:
    for file in _tables_in(root):
        listed: dict[str, str] = {}
        with contextlib.suppress(InputError):  # It may be a table of anything.
            listing = Listing(read_sheet(file), Reading())
            if listing.columns.has_known_labels():
                rows = listing.labelled_rows(listing.columns.labels(listing.path_columns))
                listed = {row.path: row.label for row in rows if row.label}
        both = [path for path in listed if path in by_folder]
        differing = [path for path in both if class_name(listed[path]) != by_folder[path]]
        # A table that numbers the same classes pairs each folder with one label.
        pairs = {(by_folder[path], listed[path]) for path in both}
        is_renaming = len(pairs) == len({folder for folder, _ in pairs}) > 1
        if 2 * len(differing) > len(both) and not is_renaming:
            path = differing[0]
            raise InputError(
                f"Are the folders of {root} the classes? {file} calls {path} {listed[path]}. If "
                f"that table has the labels, name it in place of the folder. {WAY_OUT}"
            )


def _tables_in(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]

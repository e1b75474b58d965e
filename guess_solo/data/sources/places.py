"""Reads folders, archives, tables and DataFrames into one table."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from guess_solo.config.data import Reading
from guess_solo.data.archives import refuse_if_packed, stamp
from guess_solo.data.finding import is_image_name
from guess_solo.data.labels import NO_CLASS, NO_CLASS_ADVICE, interpret
from guess_solo.data.sources.columns import ORBIT_TITLES, Columns
from guess_solo.data.sources.folders import read_folders
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.once import once
from guess_solo.data.sources.orbits import check_orbits, labelled_by_orbit
from guess_solo.data.sources.sheets import Sheet, read_sheet, sheet_of_frame
from guess_solo.data.sources.trees import entries_in, expanded, is_table, is_tree
from guess_solo.data.table import Row, Table, grouped_by_folder, merge_rows, without_idle_splits
from guess_solo.errors import InputError, Question
from guess_solo.messages import log


def read_places(places: Sequence[Path], reading: Reading) -> Table:
    """The images of folders, archives and tables, each once and with its label."""
    return _read_places(tuple(expanded(places)), reading)


@once
def _read_places(places: tuple[Path, ...], reading: Reading) -> Table:
    trees = [place for place in places if is_tree(place)]
    files = [place for place in places if place not in trees]
    for file in files:
        if is_picture(file):
            raise InputError(f"{file} is one picture. Name a folder or a CSV.")
    table = read_folders(trees, reading) if trees else Table([])
    table = _with_sheets(table, [read_sheet(file) for file in files], reading)
    folders = [place if place in trees else place.parent for place in places]
    table = replace(table, prefix=os.path.commonpath(folders) + os.sep)
    return _settled(table, reading, str(places[0]))


def read_frame(frame: Any, reading: Reading) -> Table:
    """The images of a DataFrame, each once and with its label."""
    sheet = sheet_of_frame(frame)
    return _settled(_with_sheets(Table([], frame=frame), [sheet], reading), reading, sheet.name)


def _with_sheets(table: Table, sheets: list[Sheet], reading: Reading) -> Table:
    listings = [Listing(sheet, reading) for sheet in sheets]
    for key in ("path_column", "group_column"):
        if wrong := _missing_column(listings, key):
            raise wrong
    rows, doubt = list(table.rows), _missing_column(listings, "label_column") or table.doubt
    for listing in listings:
        try:
            columns = listing.columns.labels(listing.path_columns)
        except Question as question:  # Embedding and training without labels need no answer.
            columns, doubt = [], doubt or question
        if columns and not listing.columns.has_known_labels():
            names = ", ".join(map(listing.columns.name, columns))
            log.info(
                "The classes of %s are taken from its 0s and 1s under: %s",
                listing.sheet.name,
                names,
            )
        rows += sorted(listing.labelled_rows(columns), key=lambda row: row.path)
    return replace(table, rows=without_idle_splits(rows), doubt=doubt)


def _missing_column(listings: list[Listing], key: str) -> Question | None:
    """A question if no table has the column that the user names. Else the others go by titles."""
    name = getattr(listings[0].reading, key) if listings else None
    if not name or any(listing.columns.named(name) for listing in listings):
        return None
    return listings[0].columns.instead_of(name, key)


def _settled(table: Table, reading: Reading, source: str) -> Table:
    table = with_meaning(table, reading.literal)
    rows = grouped_by_folder(merge_rows(table.rows), reading.group_level)
    if reading.has_orbits:
        check_orbits(rows, source, reading.literal)
        rows = labelled_by_orbit(rows, source)
    return replace(table, rows=rows)


def with_meaning(table: Table, literal: bool) -> Table:
    """The table with each label's text replaced by what it means."""
    meanings, doubt = interpret({row.label for row in table.rows}, literal), table.doubt
    if NO_CLASS in meanings:
        first = next(row for row in table.rows if row.label == NO_CLASS)
        meanings = dict.fromkeys(meanings, "")
        doubt = InputError(f"{first.place} {NO_CLASS_ADVICE}")
    changed = {text: label for text, label in meanings.items() if text != label}
    rows = [
        row._replace(label=changed[row.label]) if row.label in changed else row
        for row in table.rows
    ]
    return replace(table, rows=rows, doubt=doubt)


@once
def list_images(place: Path, reading: Reading) -> list[Row]:
    """The images of a folder, an archive or a table, or one picture, without their labels."""
    place = place.expanduser().absolute()
    places = expanded([place])
    if all(map(is_tree, places)) and not _is_packed_picture(place):
        folders = read_folders(places, reading._replace(literal=False, has_orbits=False))
        rows = (Row(row.path, is_excluded=row.is_excluded, group=row.group) for row in folders.rows)
        return merge_rows(rows)
    if is_picture(place):
        return [Row(str(place))]
    return merge_rows(listed_rows(read_sheet(place), reading))


def listed_rows(sheet: Sheet, reading: Reading) -> list[Row]:
    """A row for each of a sheet's lines, without its label."""
    listing = Listing(sheet, reading)
    if wrong := _missing_column([listing], "path_column"):
        raise wrong
    return listing.rows()


def names_labelled_orbits(places: Sequence[Path]) -> bool:
    """Whether a table has a column of orbits, or a folder is laid out as CLASS/ORBIT/IMAGE."""
    place = expanded(places)[0]
    if is_tree(place):
        return any(entry.name.count("/") > 1 for entry in entries_in([place]).values())
    return not is_picture(place) and bool(
        Columns(read_sheet(place), Reading()).titled(ORBIT_TITLES)
    )


def is_picture(file: Path) -> bool:
    if stamp(file) is None:
        raise InputError(f"There is no folder or file {file}.")
    refuse_if_packed(file)
    return is_image_name(file.name) or _is_packed_picture(file)


def _is_packed_picture(place: Path) -> bool:
    return not place.is_file() and stamp(place) is not None and not is_table(place)

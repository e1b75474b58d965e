"""The labels file, as a table in which single cells can be changed and all else stays as it is."""

import codecs
import csv
import io
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from guess_solo.config.data import Reading
from guess_solo.data.boxes import box_cell, file_of, points_cell
from guess_solo.data.finding import is_image_name, real_paths
from guess_solo.data.sources.columns import (
    CONFIRMED_TITLE,
    EXCLUDED_TITLE,
    GROUP_TITLE,
    RANDOM_TITLE,
)
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.places import with_meaning
from guess_solo.data.sources.sheets import BOX_TITLE, POINT_TITLE, plain_title, read_sheet
from guess_solo.data.sources.trees import is_table
from guess_solo.data.table import Table, merge_rows
from guess_solo.errors import InputError
from guess_solo.runs.files import replacing
from guess_solo.runs.outputs import RECORDS
from guess_solo.spreadsheet import guard

BYTE_ORDER_MARK = "\ufeff"
"""Without it, Excel would misread letters beyond ASCII."""
NEW_FILE = f"{BYTE_ORDER_MARK}path,label\r\n".encode()
WAIT_SECONDS = 10
UNDECODED = re.compile("[\udc80-\udcff]")


class Entry(NamedTuple):
    """What the table says of an image."""

    label: str = ""
    random: bool = False
    excluded: bool = False
    confirmed: bool = False
    point: str = ""


TITLES = ("label", RANDOM_TITLE, EXCLUDED_TITLE, CONFIRMED_TITLE, POINT_TITLE)
"""The column of each field of an `Entry`."""


class NotEditable(InputError):
    """Labels that can be read, but not written in place."""


class Locked(InputError):
    """Another program keeps the file from being replaced, as Excel does on Windows."""


class Changed(InputError):
    """The file no longer says what an answer was based on."""


def relative_to(folder: Path, path: str) -> str:
    """A real path as a table in this real `folder` writes it."""
    if Path(path).drive != folder.drive:
        return path
    relative = Path(os.path.relpath(path, folder)).as_posix()
    return f"./{relative}" if relative[0].isspace() else relative  # Cells are read without spaces.


class LabelsFile:
    """A labels file, which is read again whenever it changes.

    Attributes:
        entries: What it says of each image, by real path.
        groups: The groups that it gives.
        new_groups: The groups to write for images that it does not list yet.
    """

    def __init__(self, path: Path, reading: Reading) -> None:
        if path.suffix.lower() not in (".csv", ".tsv") or (is_table(path) and not path.is_file()):
            raise NotEditable(f"{path} is no CSV file")
        self.path, self.reading, self._content = path, reading, b""
        self.entries: dict[str, Entry] = {}
        self.groups: dict[str, str] = {}
        self.new_groups: dict[str, str] = {}
        self._added: set[str] = set()
        if not path.exists() or not path.stat().st_size:
            self._replace(NEW_FILE)
            self._content = b""
        self.refresh()

    def refresh(self) -> bool:
        """Read the file again if somebody else has changed it, and return whether they have."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read {self.path}: {error.strerror}. If it is lost, start the command "
                "again with it as --data, to be offered your answers back."
            ) from error
        if is_changed := content != self._content:
            self._read(content)
        return is_changed

    def write(self, new: Mapping[str, Entry], old: Mapping[str, Entry]) -> None:
        """Put the `new` entries on disk, unless one is no longer the `old` one."""
        (folder := self.path.parent / RECORDS).mkdir(exist_ok=True)
        with FileLock(folder / f"{self.path.name}.lock", WAIT_SECONDS):
            self.refresh()
            if any(self.entries.get(path, Entry()) not in (old[path], new[path]) for path in new):
                raise Changed(
                    "Some of these labels have just been changed, in another tab or in the file. "
                    "Nothing was saved. Look at them again."
                )
            before, self._content = self._content, b""  # After a failure, it is read again.
            for path, entry in new.items():
                self._set(path, entry)
            if self.path.read_bytes() != before:
                raise Changed(f"{self.path} is being saved by another program. Answer again.")
            self._replace(self._mark + "".join(self._records).encode(errors="surrogateescape"))

    def _replace(self, content: bytes) -> None:
        real = self.path.resolve()
        if real.exists() and not os.access(real, os.W_OK):
            raise InputError(f"Cannot write {self.path}: it is read-only.")
        try:
            with replacing(real) as draft:
                draft.write_bytes(content)
                if real.exists():
                    shutil.copymode(real, draft)
        except OSError as error:
            if isinstance(error.__cause__, PermissionError):
                raise Locked(f"{self.path} is open in another program.") from error
            raise
        self._content = content

    def _read(self, content: bytes) -> None:
        listing = Listing(read_sheet(self.path, may_be_empty=True), self.reading)
        columns, header = listing.columns, listing.sheet.header
        named = self.reading.label_column
        if named and not columns.named(named):
            raise columns.instead_of(named, "label_column")
        labels = columns.labels(listing.path_columns)
        are_flags = len(labels) > 1 or (labels and not columns.has_known_labels())
        if are_flags or len(listing.path_columns) > 1 or not header.number:
            raise NotEditable(f"{self.path} has no single column for the paths and for the labels")
        if columns.has_random_numbers():
            raise NotEditable(f"{self.path}'s column random holds numbers, and cannot mark checks")
        rows = with_meaning(Table(listing.labelled_rows(labels)), self.reading.literal).rows
        paths = real_paths(row.path for row in rows)
        merged = merge_rows(row._replace(path=path) for row, path in zip(rows, paths, strict=True))

        self._listing, self._width = listing, len(header.cells)
        self._mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        self._split(content.decode("utf-8-sig", "surrogateescape"))
        found = labels, *(columns.titled([plain_title(title)]) for title in TITLES[1:])
        self._columns = {title: own[0] for title, own in zip(TITLES, found, strict=True) if own}
        # A file's name need not be UTF-8, but any other cell shows the table's encoding.
        lines = [header, *listing.sheet.lines]
        cells = (
            cell
            for line in lines
            for k, cell in enumerate(line.cells)
            if k not in listing.path_columns
        )
        self._is_utf8 = not any(map(UNDECODED.search, cells))
        if columns.group_column is not None:
            self._columns[GROUP_TITLE] = columns.group_column
        if (boxes := columns.place_column(BOX_TITLE)) is not None:
            self._columns[BOX_TITLE] = boxes
        self.groups = {row.path: row.group for row in merged if not self.reading.group_level}
        self._rows = defaultdict[str, list[int]](list)
        for line, path in zip(listing.sheet.lines, paths, strict=True):
            self._rows[path].append(line.number - 1)
        self.entries = {
            row.path: Entry(
                row.label, row.is_random, row.is_excluded, row.is_confirmed, points_cell(row.points)
            )
            for row in merged
        }
        self._content = content

    def _split(self, text: str) -> None:
        """Keep each record's text at the number of its first line, and blank its further lines."""
        lines = io.StringIO(text, newline="").readlines()
        self._records = [""] * len(lines)
        reader, start = self._reader(lines), 0
        for _ in reader:
            self._records[start] = "".join(lines[start : reader.line_num])
            start = reader.line_num
        self._ending = lines[0][len(lines[0].rstrip("\r\n")) :] or "\r\n"

    def _reader(self, lines: list[str]) -> Any:
        return csv.reader(
            lines, delimiter=self._listing.sheet.header.delimiter, skipinitialspace=True
        )

    def _set(self, path: str, entry: Entry) -> None:
        old = self.entries.get(path, Entry())
        self.entries[path] = entry
        if not self._rows[path]:
            self._append(path)
        for field, value, before in zip(TITLES, entry, old, strict=True):
            for record in self._rows[path] if value != before else ():
                cell = value if isinstance(value, str) else str(value).lower()
                self._change(record, self._column(field), cell)
        if entry == Entry() and path in self._added and self._has_only_ours(path):
            for record in self._rows.pop(path):
                self._records[record] = ""

    def _has_only_ours(self, path: str) -> bool:
        ours = {*self._columns.values(), *self._listing.path_columns}
        rows = self._reader([self._records[record] for record in self._rows[path]])
        return not any(cell for cells in rows for k, cell in enumerate(cells) if k not in ours)

    def _column(self, field: str) -> int:
        if field not in self._columns:
            self._columns[field], self._width = self._width, self._width + 1
            self._change(self._listing.sheet.header.number - 1, self._columns[field], field)
        return self._columns[field]

    def _append(self, path: str) -> None:
        last = max(number for number, record in enumerate(self._records) if record)
        if not self._records[last].endswith(("\r", "\n")):
            self._records[last] += self._ending
        self._records.append("")
        self._rows[path].append(len(self._records) - 1)
        self._added.add(path)
        self._change(
            len(self._records) - 1, self._listing.path_columns[0], self._cell_for(file_of(path))
        )
        if box := box_cell(path):
            self._change(len(self._records) - 1, self._column(BOX_TITLE), box)
        if group := self.new_groups.get(path):
            self._change(len(self._records) - 1, self._column(GROUP_TITLE), group)

    def _cell_for(self, path: str) -> str:
        """An image's path in the style of the table's own rows, if that names it and no other."""
        sheet, locator = self._listing.sheet, self._listing.locator
        usual = sheet.lines[0].cells[self._listing.path_columns[0]] if sheet.lines else ""
        short = Path(path).name if is_image_name(usual) else Path(path).stem
        is_bare = usual and "/" not in usual and not locator.exact(usual)
        if (
            is_bare
            and short == short.strip()
            and locator.only_fit(usual)
            and locator.only_fit(short) == path
        ):
            return short
        if Path(usual).is_absolute() or locator.has_root:
            return path
        return relative_to(sheet.folder, path)

    def _change(self, record: int, column: int, cell: str) -> None:
        """Replace one cell. The others keep their bytes, with any spaces and quotes."""
        if not self._is_utf8 and not UNDECODED.sub("", cell).isascii():
            raise InputError(
                f"{self.path} is not UTF-8 text, so it cannot take {cell}. Save it as CSV UTF-8."
            )
        delimiter = self._listing.sheet.header.delimiter
        cells = _raw_cells(self._records[record].rstrip("\r\n"), delimiter)
        cells += [""] * (self._width - len(cells))
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerow([guard(cell), ""])
        cells[column] = text.getvalue().removesuffix(f"{delimiter}\r\n")
        self._records[record] = delimiter.join(cells) + self._ending


def _raw_cells(record: str, delimiter: str) -> list[str]:
    """A record's cells as they are written."""
    mark = re.escape(delimiter)
    cell = rf'(?: *"(?:[^"]|"")*")?[^{mark}]*'
    return re.findall(rf"({cell}){mark}", record + delimiter)

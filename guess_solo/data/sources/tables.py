"""Reads the cells of a CSV or an Excel file, as a spreadsheet saves it, or of JSON lines."""

import csv
import io
import itertools
import json
import re
import statistics
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from guess_solo.data.archives import open_file
from guess_solo.data.classes import label_of
from guess_solo.data.finding import is_image_name
from guess_solo.errors import InputError
from guess_solo.spreadsheet import unguard

DELIMITERS = ",;\t|"
PATH_TITLES = ("path", "filepath", "imagepath", "filename", "file", "image")
ID_TITLES = ("id", "imageid", "imagename", "imgid", "idcode")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
OTHER_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
MAX_BYTES = 2**29
MAX_COLUMNS = 1024
MAX_LINES_ABOVE = 1000


class Line(NamedTuple):
    table: Path
    number: int
    cells: list[str]
    delimiter: str = ","

    @property
    def place(self) -> str:
        return f"{self.table}, line {self.number}" if self.number else str(self.table)

    @property
    def titles(self) -> list[str]:
        return [re.sub(r"[\s_*:\u200b\ufeff-]", "", cell).casefold() for cell in self.cells]

    def text(self, column: int) -> str:
        cell = self.cells[column]
        if re.search(r"[\x00-\x1f]", cell):
            raise InputError(
                f"{self.place}: {cell[:60]!r} holds a line break or another control character. "
                "Is a quote left open?"
            )
        if re.search(r"[\udc80-\udcff]", cell):
            raise InputError(f"{self.place} is not UTF-8 text. Save it as CSV UTF-8.")
        return cell


def read_table(file: Path, may_be_empty: bool = False) -> tuple[Line, list[Line]]:
    """A table's header and rows. Titles may stand above the header, and there may be none."""
    if (suffix := file.suffix.lower()) in OTHER_WORKBOOK_SUFFIXES:
        raise InputError(f"{file} is not a CSV or an .xlsx file. Save it as one of these.")
    with open_file(file) as stream:
        _check_size(file, stream.seek(0, io.SEEK_END))
        stream.seek(0)
        read = _read_workbook if suffix in WORKBOOK_SUFFIXES else _read_text
        header, lines = read(file, stream)
    lines = [line for line in lines if line.number > header.number and line.cells != header.cells]
    if not lines and not may_be_empty:
        raise InputError(f"{file} lists no images.")
    for line in lines:
        line.cells.extend([""] * (len(header.cells) - len(line.cells)))
    return header, lines


def _read_text(file: Path, stream: BinaryIO) -> tuple[Line, list[Line]]:
    if (start := stream.read(4096)).count(b"\0") > 1:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.")
    # A file's name need not be valid UTF-8.
    text = (start + stream.read()).decode("utf-8-sig", "surrogateescape")
    return (_read_json_lines if file.suffix.lower() == ".jsonl" else _read_csv)(file, text)


def _read_json_lines(file: Path, text: str) -> tuple[Line, list[Line]]:
    rows: dict[int, dict[str, object]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            rows |= {number: {**json.loads(line)}} if line.strip() else {}
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{file}, line {number} is not a JSON object.") from None
    titles = list(dict.fromkeys(key for row in rows.values() for key in row))[:MAX_COLUMNS]
    lines = [Line(file, k, [_cell(row.get(title)) for title in titles]) for k, row in rows.items()]
    return Line(file, 0, titles), lines


def _read_csv(file: Path, text: str) -> tuple[Line, list[Line]]:
    for find in HEADERS:
        found = [
            (h, d) for d in DELIMITERS if (h := find(_first(_csv_lines(file, text[: 2**20], d))))
        ]
        if found:
            header, delimiter = max(found, key=lambda pair: len(pair[0].cells))
            break
    else:
        raise _no_header(file)
    lines = [line for line in _csv_lines(file, text, delimiter) if line.number > header.number]
    for line in lines:
        if any(line.cells[len(header.cells) :]):
            raise InputError(
                f"{line.place} has more cells than the header. Quote any text with {delimiter!r}."
            )
    return header, lines


def _csv_lines(file: Path, text: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Line(file, number, [unguard(cell.strip()) for cell in cells], delimiter)
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: {error}.") from None


def _read_workbook(file: Path, stream: BinaryIO) -> tuple[Line, list[Line]]:
    """The header and the rows of the one sheet that lists images."""
    import openpyxl

    try:
        with zipfile.ZipFile(stream) as archive:
            _check_size(file, sum(entry.file_size for entry in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state wrong ones.
                sheets[sheet.title] = list(_sheet_lines(file, sheet.iter_rows(values_only=True)))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(f"{file} is damaged, or is locked with a password.") from error
    for find in HEADERS:
        headers = {name: h for name, lines in sheets.items() if (h := find(_first(lines)))}
        if len(headers) > 1:
            raise InputError(f"{file} lists images on the sheets {', '.join(headers)}. Keep one.")
        for name, header in headers.items():
            return header, sheets[name]
    raise _no_header(file)


def _sheet_lines(file: Path, rows: Iterable[tuple[object, ...]]) -> Iterator[Line]:
    for number, row in enumerate(rows, 1):
        if any(cells := list(map(_cell, row[:MAX_COLUMNS]))):
            yield Line(file, number, cells)


def _cell(value: object) -> str:
    if isinstance(value, list):
        return label_of(map(_cell, value))
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else unguard(f"{value:.0f}" if is_whole else str(value).strip())


def _first(lines: Iterable[Line]) -> list[Line]:
    return list(itertools.islice(lines, MAX_LINES_ABOVE))


def _titled(known: tuple[str, ...], lines: list[Line]) -> Line | None:
    titled = (line for line in lines if set(line.titles) & set(known))
    return next((line for line in titled if not _names_a_file(line)), None)


def _widest(lines: list[Line]) -> Line | None:
    """The first line that has the usual number of cells, or numbers if that is a row already."""
    if not lines:
        return None
    width = statistics.mode(len(line.cells) for line in lines)
    wide = [line for line in lines if len(line.cells) >= width]
    first = next((line for line in wide if all(line.cells[1:2]) or _names_a_file(line)), wide[0])
    return numbered(first) if _names_a_file(first) else first


def numbered(row: Line) -> Line:
    """A header for a table that has none, and begins with this `row`."""
    return Line(row.table, 0, [f"column {k + 1}" for k in range(len(row.cells))])


def _names_a_file(line: Line) -> bool:
    return any(map(is_image_name, line.cells))


HEADERS = (partial(_titled, PATH_TITLES), partial(_titled, ID_TITLES), _widest)
"""The ways to find a header, the surest first."""


def _no_header(file: Path) -> InputError:
    return InputError(f"{file} needs a header with a column called path, as in: path,label")


def _check_size(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES >> 20} MiB for a table.")

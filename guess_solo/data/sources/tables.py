"""Reads the cells of a CSV or an Excel file, as a spreadsheet saves it."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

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

    @property
    def place(self) -> str:
        return f"{self.table}, line {self.number}"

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


def read_table(file: Path) -> tuple[Line, list[Line]]:
    """The header is the first line that names a column of paths. Titles may stand above it."""
    if file.suffix.lower() in OTHER_WORKBOOK_SUFFIXES:
        raise InputError(f"{file} is not a CSV or an .xlsx file. Save it as one of these.")
    _check_size(file, file.stat().st_size)
    is_workbook = file.suffix.lower() in WORKBOOK_SUFFIXES
    header, lines = _read_workbook(file) if is_workbook else _read_csv(file)
    lines = [line for line in lines if line.number > header.number and line.cells != header.cells]
    if not lines:
        raise InputError(f"{file} lists no images.")
    for line in lines:
        line.cells.extend([""] * (len(header.cells) - len(line.cells)))
    return header, lines


def csv_header(file: Path, text: str) -> tuple[Line, str] | None:
    """With its delimiter."""
    for known in (PATH_TITLES, ID_TITLES):
        found = [(h, d) for d in DELIMITERS if (h := _header(_csv_lines(file, text, d), known))]
        if found:
            return max(found, key=lambda pair: len(pair[0].cells))
    return None


def _read_csv(file: Path) -> tuple[Line, list[Line]]:
    with file.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as stream:
        if (text := stream.read(4096)).count("\0") > 1:
            raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.")
        text += stream.read()  # A file's name need not be valid UTF-8.
    if not (found := csv_header(file, text[: 2**20])):
        raise _no_header(file)
    header, delimiter = found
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
                yield Line(file, number, [unguard(cell.strip()) for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: {error}.") from None


def _read_workbook(file: Path) -> tuple[Line, list[Line]]:
    """The one sheet that has such a header."""
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            _check_size(file, sum(entry.file_size for entry in archive.infolist()))
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state wrong ones.
                sheets[sheet.title] = list(_sheet_lines(file, sheet.iter_rows(values_only=True)))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(f"{file} is damaged, or is locked with a password.") from error
    for known in (PATH_TITLES, ID_TITLES):
        headers = {name: h for name, lines in sheets.items() if (h := _header(lines, known))}
        if len(headers) > 1:
            raise InputError(f"{file} lists images on the sheets {', '.join(headers)}. Keep one.")
        for name, header in headers.items():
            return header, sheets[name]
    raise _no_header(file)


def _sheet_lines(file: Path, rows: Iterable[tuple[object, ...]]) -> Iterator[Line]:
    for number, row in enumerate(rows, 1):
        values = (
            int(v) if isinstance(v, float) and v.is_integer() else v for v in row[:MAX_COLUMNS]
        )
        if any(cells := ["" if v is None else unguard(str(v).strip()) for v in values]):
            yield Line(file, number, cells)


def _header(lines: Iterable[Line], known: tuple[str, ...]) -> Line | None:
    first = itertools.islice(lines, MAX_LINES_ABOVE)
    return next((line for line in first if set(line.titles) & set(known)), None)


def _no_header(file: Path) -> InputError:
    return InputError(f"{file} needs a header with a column called path, as in: path,label")


def _check_size(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES >> 20} MiB for a table.")

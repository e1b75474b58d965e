"""Reads the cells of a CSV, a workbook, JSON lines or a DataFrame, as text."""

import csv
import io
import itertools
import json
import re
import statistics
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from guess_solo.data.archives import open_file
from guess_solo.data.boxes import Box
from guess_solo.data.classes import label_of
from guess_solo.data.coco import read_coco
from guess_solo.data.finding import is_image_name
from guess_solo.data.sources.once import once
from guess_solo.errors import InputError
from guess_solo.messages import log, with_progress
from guess_solo.spreadsheet import unguard

DELIMITERS = ",;\t|"
PATH_TITLES = ("path", "filepath", "imagepath", "filename", "file", "image")
ID_TITLES = ("id", "imageid", "imagename", "imgid", "idcode")
LABEL_TITLES = ("label", "labels", "class", "classes", "classname", "category", "choice")
BOX_TITLE, POINT_TITLE = "box", "point"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
OTHER_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
MAX_BYTES = 2**29
MAX_COLUMNS = 1024
MAX_LINES_ABOVE = 1000
MANY_LINES = 100_000
FRAME = "the DataFrame"


def plain_title(cell: str) -> str:
    return re.sub(r"[\s_*:\u200b\ufeff-]", "", cell).casefold()


class Line(NamedTuple):
    table: Path | str
    number: int
    """Counted from 1. A header that is not written in the table has 0."""
    cells: list[str]
    delimiter: str = ","
    header: Sequence[str] = ()

    @property
    def place(self) -> str:
        if not self.number:
            return str(self.table)
        if self.table == FRAME:
            return f"In {FRAME}, row {self.number - 1}"
        return f"{self.table}, line {self.number}"

    @property
    def titles(self) -> list[str]:
        return [plain_title(cell) for cell in self.cells]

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


@dataclass(frozen=True)
class Sheet:
    """A table as the user has written it. All its lines are at least as wide as its header."""

    name: str
    folder: Path
    """What its paths are relative to."""
    header: Line
    lines: list[Line]

    @classmethod
    def of(cls, name: str, folder: Path, header: Line, lines: Iterable[Line]) -> Self:
        whole = []
        for line in lines:
            padding = [""] * (len(header.cells) - len(line.cells))
            whole.append(line._replace(cells=line.cells + padding, header=header.cells))
        return cls(name, folder, header, whole)

    def without_header(self) -> Self:
        """The sheet with its header as the first row."""
        return self.of(self.name, self.folder, _numbered(self.header), [self.header, *self.lines])


@once
def read_sheet(file: Path, may_be_empty: bool = False) -> Sheet:
    """A file's header and rows. Titles may stand above the header, and there may be none."""
    if file.suffix.lower() in OTHER_WORKBOOK_SUFFIXES:
        raise InputError(f"{file} is not a CSV or an .xlsx file. Save it as one of these.")
    with open_file(file) as stream:
        _check_size(file, stream.seek(0, io.SEEK_END))
        stream.seek(0)
        if file.suffix.lower() == ".json":
            return _sheet_of_coco(file)
        read = _read_workbook if file.suffix.lower() in WORKBOOK_SUFFIXES else _read_text
        header, lines = read(file, stream)
    rows = [line for line in lines if line.number > header.number and line.cells != header.cells]
    if not rows and not may_be_empty:
        raise InputError(f"{file} lists no images.")
    # Through a link, `..` leads to the parent of the real folder.
    return Sheet.of(str(file), file.parent.resolve(), header, rows)


def sheet_of_frame(frame: Any) -> Sheet:
    """A DataFrame's cells as a CSV would have them. Paths are relative to the working folder."""
    if not len(frame):
        raise InputError("The DataFrame lists no images.")
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    header = Line(FRAME, 0, [str(title) for title in frame.columns])
    titles = header.titles
    lines = (Line(FRAME, number, _cells(row, titles)) for number, row in enumerate(values, 1))
    return Sheet.of(FRAME, Path.cwd(), header, lines)


def _sheet_of_coco(file: Path) -> Sheet:
    """A line for each box of a COCO file, cut to its image. Crowds have none."""
    lines = []
    for sample in read_coco(file.absolute(), with_masks=False):
        for annotation in sample.targets():
            box = Box(*map(round, annotation.box))
            if min(box.size) > 0:
                cells = [str(sample.image), str(box), annotation.name]
                lines.append(Line(file, 0, cells))
    if not lines:
        raise InputError(f"{file} has no boxes.")
    return Sheet.of(
        str(file), file.parent.resolve(), Line(file, 0, ["path", BOX_TITLE, "label"]), lines
    )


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
    header = Line(file, 0, titles)
    plain = header.titles
    return header, [Line(file, k, _cells(map(row.get, titles), plain)) for k, row in rows.items()]


def _read_csv(file: Path, text: str) -> tuple[Line, list[Line]]:
    header = _csv_header(file, text[: 2**20])
    delimiter = header.delimiter
    if (count := text.count("\n")) > MANY_LINES:
        log.info("Reading the %s lines of %s", f"{count:,}", file)
    all_lines = with_progress(_csv_lines(file, text, delimiter), "Reading the table", count)
    lines = [line for line in all_lines if line.number > header.number]
    for line in lines:
        if any(line.cells[len(header.cells) :]):
            raise InputError(
                f"{line.place} has more cells than the header. Quote any text with {delimiter!r}."
            )
    return header, lines


def _csv_header(file: Path, text: str) -> Line:
    """The surest header, under the delimiter that gives it most cells."""
    for find in HEADERS:
        headers = [find(_first(_csv_lines(file, text, delimiter))) for delimiter in DELIMITERS]
        if found := [header for header in headers if header]:
            return max(found, key=lambda header: len(header.cells))
    raise _no_header(file)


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
        found = {name: find(_first(lines)) for name, lines in sheets.items()}
        headers = {name: header for name, header in found.items() if header}
        if len(headers) > 1:
            raise InputError(f"{file} lists images on the sheets {', '.join(headers)}. Keep one.")
        for name, header in headers.items():
            return header, sheets[name]
    raise _no_header(file)


def _sheet_lines(file: Path, rows: Iterable[tuple[object, ...]]) -> Iterator[Line]:
    for number, row in enumerate(rows, 1):
        if any(cells := list(map(_cell, row[:MAX_COLUMNS]))):
            yield Line(file, number, cells)


def _cells(values: Iterable[object], titles: list[str]) -> list[str]:
    pairs = zip(values, titles, strict=True)
    return [(_place if title in (BOX_TITLE, POINT_TITLE) else _cell)(v) for v, title in pairs]


def _place(value: object) -> str:
    """A box, a point or a list of points, whose numbers keep their order."""
    if not isinstance(value, list | tuple | np.ndarray):
        return _cell(value)
    is_nested = any(isinstance(item, list | tuple | np.ndarray) for item in value)
    return (";" if is_nested else " ").join(map(_place, value))


def _cell(value: object) -> str:
    if isinstance(value, list | tuple | set | np.ndarray):
        return label_of(map(_cell, value))
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else unguard(f"{value:.0f}" if is_whole else str(value).strip())


def _first(lines: Iterable[Line]) -> list[Line]:
    return list(itertools.islice(lines, MAX_LINES_ABOVE))


def _titled(known: tuple[str, ...], lines: list[Line]) -> Line | None:
    """The first line with one of the `known` titles, unless that cell is a class called so."""
    most_above = 0
    for number, line in enumerate(lines):
        filled = sum(map(bool, line.cells))
        columns = [column for column, title in enumerate(line.titles) if title in known]
        if columns and not _names_a_file(line):
            is_first_full = filled > most_above or filled == 1
            has_label_title = not set(line.titles).isdisjoint(LABEL_TITLES)
            below = lines[number + 1].cells if number + 1 < len(lines) else []
            heads_images = columns[0] < len(below) and is_image_name(below[columns[0]])
            if is_first_full or has_label_title or heads_images:
                return line
        most_above = max(most_above, filled)
    return None


def _widest(lines: list[Line]) -> Line | None:
    """The first line that has the usual number of cells, or numbers if that is a row already."""
    if not lines:
        return None
    width = statistics.mode(len(line.cells) for line in lines)
    wide = [line for line in lines if len(line.cells) >= width]
    first = next((line for line in wide if all(line.cells[1:2]) or _names_a_file(line)), wide[0])
    return _numbered(first) if _names_a_file(first) else first


def _numbered(row: Line) -> Line:
    """A header for a table that has none, and begins with this `row`."""
    return Line(row.table, 0, [f"column {k + 1}" for k in range(len(row.cells))], row.delimiter)


def _names_a_file(line: Line) -> bool:
    return any(map(is_image_name, line.cells))


HEADERS = (partial(_titled, PATH_TITLES), partial(_titled, ID_TITLES), _widest)
"""The ways to find a header, the surest first."""


def _no_header(file: Path) -> InputError:
    return InputError(f"{file} needs a header with a column called path, as in: path,label")


def _check_size(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES >> 20} MiB for a table.")

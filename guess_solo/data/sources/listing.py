"""Reads a CSV of paths and labels, as a spreadsheet saves it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from guess_solo.errors import InputError
from guess_solo.presentation.spreadsheet import unguard

DELIMITERS = ",;\t|"
PATH_TITLES = ("path", "filepath", "imagepath", "filename", "file", "image")
LABEL_TITLES = ("label", "class", "classname", "category")
PLACEHOLDERS = frozenset({"na", "n/a", "#n/a", "nan", "null", "-", "?"})


class Line(NamedTuple):
    listing: Path
    number: int
    cells: list[str]

    @property
    def place(self) -> str:
        return f"{self.listing}, line {self.number}"

    def text(self, column: int) -> str:
        cell = self.cells[column]
        if re.search(r"[\x00-\x1f]", cell):
            raise InputError(
                f"{self.place}: {cell[:60]!r} holds a line break or another control character. "
                "Is a quote left open?"
            )
        return cell

    def path(self, column: int) -> str:
        """Paths are relative to the listing, with either kind of slash."""
        if not (path := self.text(column).replace("\\", "/")):
            raise InputError(f"{self.place} has no path.")
        return os.path.abspath(self.listing.parent / path)  # noqa: PTH100


class Spellings:
    """Refuses names that may or may not mean the same class or orbit."""

    def __init__(self, kind: str) -> None:
        self.kind, self.seen = kind, dict[str, str]()

    def check(self, text: str, place: object) -> str:
        name = class_name(text)
        if (first := self.seen.setdefault(_sound(name), name)) != name:
            raise InputError(f"{place}: is {name} the {self.kind} {first}? Spell the two alike.")
        return name


class Listing:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.header, self.lines = _read_table(file)
        self.path_column = self.column(PATH_TITLES)

    def has(self, known: tuple[str, ...]) -> bool:
        return bool(set(_titles(self.header)) & set(known))

    def column(self, known: tuple[str, ...]) -> int:
        """The one whose title is the first of `known`, or else any of them."""
        titles = _titles(self.header)
        wanted = known[:1] if known[0] in titles else known
        columns = [index for index, title in enumerate(titles) if title in wanted]
        if len(columns) != 1:
            place, found = self.header.place, ", ".join(filter(None, self.header.cells))
            raise InputError(f"{place} needs one column called {known[0]}, and has: {found}.")
        return columns[0]

    def paths(self) -> list[str]:
        return sorted({line.path(self.path_column) for line in self.lines})

    def labels(self) -> dict[str, str | None]:
        """Each file's class, or None if its cell is empty, in the order of the paths."""
        if sum(map(bool, self.header.cells)) == 1:
            return dict.fromkeys(self.paths())
        names, spellings = self.column(LABEL_TITLES), Spellings("class")
        labels: dict[str, str | None] = {}
        for line in self.lines:
            path, name = line.path(self.path_column), spellings.check(line.text(names), line.place)
            if name.casefold() in PLACEHOLDERS:
                raise InputError(f"{line.place}: is {name} a class? Rename it, or empty the cell.")
            if name and labels.get(path) not in (None, name):
                raise InputError(f"{line.place}: {path} is both {labels[path]} and {name}.")
            labels[path] = name or labels.get(path)
        return dict(sorted(labels.items()))


def class_name(text: str) -> str:
    """macOS stores a folder's accents apart from their letters, and a keyboard does not."""
    return unicodedata.normalize("NFC", text).strip()


def _sound(name: str) -> str:
    """What is left of a name without the differences that typing and spreadsheets bring."""
    return " ".join(re.sub(r"(?<=\d)[.,]0+$", "", name).casefold().split())


def _read_table(listing: Path) -> tuple[Line, list[Line]]:
    """The header is the first line that names a column of paths. Titles may stand above it."""
    try:
        text = listing.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{listing} is not UTF-8 text. Save it as CSV UTF-8.") from None
    headers = [(header, d) for d in DELIMITERS if (header := _header(_lines(listing, text, d)))]
    if not headers:
        raise InputError(f"{listing} needs a header with a column called path, as in: path,label")
    header, delimiter = max(headers, key=lambda pair: len(pair[0].cells))

    lines, width = list(_lines(listing, text, delimiter)), len(header.cells)
    lines = [line for line in lines if line.number > header.number and line.cells != header.cells]
    for line in lines:
        if any(line.cells[width:]):
            raise InputError(
                f"{line.place} has more cells than the header. Quote any text with {delimiter!r}."
            )
        line.cells.extend([""] * (width - len(line.cells)))
    if not lines:
        raise InputError(f"{listing} lists no images.")
    return header, lines


def _lines(listing: Path, text: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Line(listing, number, [unguard(cell.strip()) for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{listing}, line {number}: {error}.") from None


def _header(lines: Iterator[Line]) -> Line | None:
    return next((line for line in lines if set(_titles(line)) & set(PATH_TITLES)), None)


def _titles(line: Line) -> list[str]:
    return [re.sub(r"[\s_*:-]", "", cell).casefold() for cell in line.cells]

"""Reads the rows of a sheet that lists images."""

import re
from collections import Counter

from guess_solo.config.data import Reading
from guess_solo.data.archives import stamp
from guess_solo.data.classes import label_of
from guess_solo.data.finding import is_image_name
from guess_solo.data.labels import INVISIBLE, NO, NO_CLASS, YES, class_name
from guess_solo.data.sources.columns import (
    CANONICAL_TITLES,
    ORBIT_TITLES,
    Columns,
    joined,
)
from guess_solo.data.sources.locating import Locator
from guess_solo.data.sources.marks import Marks
from guess_solo.data.sources.sheets import DELIMITERS, ID_TITLES, PATH_TITLES, Line, Sheet
from guess_solo.data.table import Row
from guess_solo.errors import InputError


class Listing:
    """A sheet whose paths have been looked up.

    Attributes:
        columns: What its columns are for.
        path_columns: Those that make a path.
    """

    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self.sheet, self.reading = sheet, reading
        self.columns, self.locator = Columns(sheet, reading), Locator(sheet, reading.image_root)
        self.path_columns = self.columns.paths(self.locator)
        self._check_delimiters()
        if self._header_is_a_row():
            self.sheet = sheet.without_header()
            self.columns = Columns(self.sheet, reading)
        self._cells = [self._cell(line, self.path_columns) for line in self.sheet.lines]
        self._marks = Marks(self.columns)
        self._files = self.locator.find_all(set(self._cells))

    def rows(self) -> list[Row]:
        """A row for each line, with what is needed to use the image: no label and no split."""
        marks = zip(self._cells, self.columns.are_excluded(), self.columns.groups(), strict=True)
        rows = []
        for line, (cell, is_excluded, group) in zip(self.sheet.lines, marks, strict=True):
            rows.append(
                Row(
                    self._marks.with_box(self._path(cell), line),
                    is_excluded=is_excluded,
                    group=group,
                    line=line,
                    listed_as=joined(line, self.path_columns),
                )
            )
        return rows

    def labelled_rows(self, label_columns: list[int]) -> list[Row]:
        """A row for each line, with the text of its label as these columns give it."""
        columns, rows = self.columns, []
        marks = self.rows(), columns.splits(), columns.are_random(), columns.are_confirmed()
        for line, row, split, is_random, is_confirmed in zip(self.sheet.lines, *marks, strict=True):
            label = self._label(line, label_columns)
            rows.append(
                row._replace(
                    label=label,
                    split=split,
                    is_random=is_random,
                    is_confirmed=is_confirmed,
                    points=self._marks.points(row.path, line),
                )
            )
        if not self.reading.literal:
            _check_totals(rows)
        return self._in_orbits(rows) if self.reading.has_orbits else rows

    def _path(self, cell: str) -> str:
        return self._files.get(cell) or self.locator.absolute(cell)

    def _cell(self, line: Line, columns: tuple[int, ...]) -> str:
        """A line's path, with forward slashes and without invisible characters."""
        cell = joined(line, columns)
        is_odd = "\\" in cell or not cell.isprintable()
        if is_odd and not self.locator.exact(cell):  # A real file may have any name.
            texts = [line.text(column) for column in columns if line.cells[column]]
            cell = INVISIBLE.sub("", "/".join(texts).replace("\\", "/"))
        if not cell:
            raise InputError(f"{line.place} has no path.")
        return cell

    def _label(self, line: Line, columns: list[int]) -> str:
        if len(columns) < 2:
            return line.text(columns[0]) if columns else ""
        flags = {self.sheet.header.text(k): line.cells[k].casefold() for k in columns}
        for name, flag in flags.items():
            if flag not in YES | NO:
                raise InputError(f"{line.place}: {name} must be 1 or 0, and not {flag!r}.")
        label = label_of(name for name, flag in flags.items() if flag in YES)
        return NO_CLASS if not label and all(flags.values()) else label

    def _in_orbits(self, rows: list[Row]) -> list[Row]:
        """The rows with their orbits. `canonical` ticks an image, or holds the path of another."""
        orbits = self.columns.one(ORBIT_TITLES)
        has_marks = bool(self.columns.titled(CANONICAL_TITLES))
        marks = self.columns.one(CANONICAL_TITLES) if has_marks else None
        members = []
        for row, line in zip(rows, self.sheet.lines, strict=True):
            orbit = class_name(line.text(orbits), self.reading.literal)
            if not orbit:
                raise InputError(f"{line.place} names no orbit.")
            mark = "" if marks is None else line.text(marks).casefold()
            members.append(row._replace(orbit=orbit, is_canonical=mark in YES))
            if marks is not None and mark not in YES | NO:
                path = self._path(self._cell(line, (marks,)))
                if not stamp(path):
                    raise InputError(
                        f"{line.place}: canonical should be yes, no or a file, not "
                        f"{line.text(marks)}."
                    )
                members.append(
                    Row(path, split=row.split, orbit=orbit, is_canonical=True, line=line)
                )
        return members

    def _header_is_a_row(self) -> bool:
        """Whether the first row of a table of ids, which has no header, was taken for one."""
        header, lines = self.sheet.header, self.sheet.lines
        if not header.number or not lines or self.columns.titled([*PATH_TITLES, *ID_TITLES]):
            return False
        has_ids = not is_image_name(joined(lines[0], self.path_columns))
        return has_ids and bool(self.locator.only_fit(joined(header, self.path_columns)))

    def _check_delimiters(self) -> None:
        """Refuse rows with another delimiter than the header's, which would come as one cell."""
        for line in self.sheet.lines if len(self.sheet.header.cells) > 1 else ():
            cell = line.cells[0]
            other = not any(line.cells[1:]) and re.search(f"[{DELIMITERS}]", cell)
            is_path = 0 in self.path_columns and is_image_name(cell)
            if other and not is_path and not self.locator.exact(cell):
                raise InputError(
                    f"{line.place} separates its cells with {other[0]!r}, and the header does not. "
                    "Use one delimiter throughout."
                )


def _check_totals(rows: list[Row]) -> None:
    """Refuse a row that names no image, such as a total, and would bring a class of its own."""
    counts = Counter(row.label for row in rows)
    for row in rows:
        is_alone = row.label and counts[row.label] == 1
        if is_alone and not is_image_name(row.path) and not stamp(row.path):
            raise InputError(
                f"{row.place}: there is no image called {row.listed_as}. "
                "Remove any row that is a total or a note."
            )

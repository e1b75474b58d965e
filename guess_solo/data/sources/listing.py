"""A table of images, with their labels."""

import os
import re
from collections import Counter
from pathlib import Path

from guess_solo.data.archives import stamp
from guess_solo.data.finding import is_image_name
from guess_solo.data.sources.ids import find_by_id, find_by_spelling
from guess_solo.data.sources.names import INVISIBLE, class_name, non_labels
from guess_solo.data.sources.tables import DELIMITERS, ID_TITLES, PATH_TITLES, Line, read_table
from guess_solo.errors import InputError

LABEL_TITLES = ("label", "labels", "class", "classes", "classname", "category")
RANDOM_TITLE = "random"
TRUE, FALSE = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0", "")


class Listing:
    """If it is `literal`, every label is a class."""

    def __init__(self, file: Path, literal: bool = False) -> None:
        self.file, self.literal, self.found = file, literal, dict[str, str]()
        self.header, self.lines = read_table(file)
        self.label_places: dict[str, str] = {}
        """The line on which each label first stands, once `labels` has read them."""
        self.has_ids = not self.has(PATH_TITLES)
        self.path_column = self.column(ID_TITLES if self.has_ids else PATH_TITLES)
        self._check_delimiters()
        paths = self.paths()
        missing = list(filter(_is_missing, paths))
        ids = {path for path in missing if self.has_ids or not is_image_name(path)}
        self.found = find_by_id(file, ids) if 2 * len(ids) > len(paths) else {}
        self.found |= find_by_spelling(path for path in missing if path not in self.found)

    def has(self, known: tuple[str, ...]) -> bool:
        return bool(set(self.header.titles) & set(known))

    def column(self, known: tuple[str, ...]) -> int:
        """The one whose title is the first of `known`, or else any of them."""
        titles = self.header.titles
        wanted = known[:1] if known[0] in titles else known
        columns = [index for index, title in enumerate(titles) if title in wanted]
        if len(columns) != 1:
            place, found = self.header.place, ", ".join(filter(None, self.header.cells))
            raise InputError(f"{place} needs one column called {known[0]}, and has: {found}.")
        return columns[0]

    def path(self, line: Line, column: int | None = None) -> str:
        """Paths are relative to the table, with either kind of slash."""
        column = self.path_column if column is None else column
        cell = line.cells[column]
        is_odd = "\\" in cell or not cell.isprintable()
        if not is_odd or _is_missing(self._absolute(cell)):  # A real file may have any name.
            cell = line.text(column).replace("\\", "/")
            cell = INVISIBLE.sub("", cell) if is_odd else cell
        if not cell:
            raise InputError(f"{line.place} has no path.")
        return self.found.get(path := self._absolute(cell), path)

    def paths(self) -> list[str]:
        return sorted(set(map(self.path, self.lines)))

    def labels(self) -> dict[str, str | None]:
        """Each file's class, or None if its cell is empty, in the order of the paths."""
        others = [k for k, cell in enumerate(self.header.cells) if cell and k != self.path_column]
        others = [k for k in others if self.header.titles[k] != RANDOM_TITLE]
        if not others:
            return dict.fromkeys(self.paths())
        column = others[0] if self.has_ids and len(others) == 1 else self.column(LABEL_TITLES)
        names = [class_name(line.text(column), self.literal) for line in self.lines]
        blank = set() if self.literal else non_labels(names)
        pairs = zip(self.lines, names, strict=True)
        rows = [(line, self.path(line), "" if name in blank else name) for line, name in pairs]
        if not self.literal:
            self._check_totals(rows)
        labels: dict[str, str | None] = {}
        for line, path, name in rows:
            if name and labels.get(path) not in (None, name):
                raise InputError(f"{line.place}: {path} is both {labels[path]} and {name}.")
            labels[path] = name or labels.get(path)
        return dict(sorted(labels.items()))

    def checks(self) -> set[str]:
        """The paths whose `random` is true. A column of random numbers by that name marks none."""
        if not self.has((RANDOM_TITLE,)):
            return set()
        column = self.column((RANDOM_TITLE,))
        cells = [(line, line.cells[column].casefold()) for line in self.lines]
        odd = [(line, cell) for line, cell in cells if cell not in (*TRUE, *FALSE)]
        for line, cell in odd:
            if not re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell):
                raise InputError(
                    f"{line.place}: the column random says whether an image was drawn at random, "
                    f"so it must be true or false, and not {line.cells[column]!r}."
                )
        return set() if odd else {self.path(line) for line, cell in cells if cell in TRUE}

    def _absolute(self, path: str) -> str:
        return os.path.abspath(os.path.join(self.file.parent, path))  # noqa: PTH100, PTH118

    def _check_totals(self, rows: list[tuple[Line, str, str]]) -> None:
        """A row that names no image, such as a total, must not bring a class of its own."""
        firsts: dict[str, Line] = {}
        for line, path, name in rows:
            if name and name not in firsts and (is_image_name(path) or not _is_missing(path)):
                firsts[name] = line
        counts = Counter(name for _, _, name in rows)
        for line, _, name in rows:
            if name and name not in firsts and counts[name] == 1:
                raise InputError(
                    f"{line.place}: there is no image called {line.cells[self.path_column]}. "
                    "Remove any row that is a total or a note."
                )
        self.label_places = {name: line.place for name, line in firsts.items()}

    def _check_delimiters(self) -> None:
        """Rows that another program has appended come as one cell."""
        for line in self.lines if len(self.header.cells) > 1 else ():
            cell = line.cells[0]
            other = not any(line.cells[1:]) and re.search(f"[{DELIMITERS}]", cell)
            is_path = self.path_column == 0 and is_image_name(cell)
            if other and not is_path and _is_missing(self._absolute(cell)):
                raise InputError(
                    f"{line.place} separates its cells with {other[0]!r}, and the header does not. "
                    "Use one delimiter throughout."
                )


def _is_missing(path: str) -> bool:
    return stamp(Path(path)) is None

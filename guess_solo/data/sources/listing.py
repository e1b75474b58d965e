"""A table of images, with their labels and their splits."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from guess_solo.data.classes import label_of
from guess_solo.data.finding import is_image_name
from guess_solo.data.sources.columns import LABEL_TITLES, Columns, Reading, joined
from guess_solo.data.sources.locating import Locator, is_missing
from guess_solo.data.sources.marks import checks_in, excluded_in, splits_in
from guess_solo.data.sources.names import INVISIBLE, YES, class_name, non_labels
from guess_solo.data.sources.split_names import HELD_OUT_NAMES, TRAIN
from guess_solo.data.sources.tables import (
    DELIMITERS,
    ID_TITLES,
    PATH_TITLES,
    Line,
    numbered,
    read_table,
)
from guess_solo.errors import InputError
from guess_solo.messages import log


class Listing:
    """A table of images. If it is `literal`, every label is a class and none gives a split."""

    def __init__(self, file: Path, literal: bool = False, may_be_empty: bool = False) -> None:
        self.file, self.literal, self.found = file, literal, dict[str, str]()
        self.header, self.lines = read_table(file, may_be_empty)
        self.label_places: dict[str, str] = {}
        """The line on which each label first stands, once `labels` has read them."""
        self.columns, self.locator = Columns(self.header, self.lines), Locator(file)
        self.reading = self.columns.path_reading(self.locator)
        self._check_delimiters()
        if not self.columns.titled([*PATH_TITLES, *ID_TITLES]) and self._header_names_an_image():
            self.header, self.lines = numbered(self.header), [self.header, *self.lines]
            self.columns = Columns(self.header, self.lines)
        self.found = self.locator.find_all({self._cell(line, self.reading) for line in self.lines})

    def path(self, line: Line, column: int | None = None) -> str:
        """The image that a line names. A cell is relative to the table, with either slash."""
        cell = self._cell(line, self.reading if column is None else (column,))
        return self.found.get(cell) or self.locator.absolute(cell)

    def paths(self) -> list[str]:
        return sorted(set(map(self.path, self.lines)))

    def splits(self) -> dict[str, str]:
        """The split of each held-out path, where a column gives one."""
        pairs = () if self.literal else zip(self.lines, splits_in(self.columns), strict=True)
        return {self.path(line): split for line, split in pairs if split != TRAIN}

    def split(self, is_held_out: bool) -> set[str]:
        """The paths to learn from, or else those to score on. Without splits, all are either."""
        splits, paths = self.splits(), set(self.paths())
        if not is_held_out or not splits:
            return paths - splits.keys()
        labelled = {splits.get(path) for path, label in self.labels(False).items() if label}
        scored = next((name for name in HELD_OUT_NAMES if name in labelled), None)
        return {path for path, split in splits.items() if scored in (None, split)}

    def labels(self, is_asked: bool = True) -> dict[str, str | None]:
        """Each file's class, or None if its cell is empty, in the order of the paths."""
        if not (columns := self.columns.label_columns(self.reading, is_asked)):
            return dict.fromkeys(self.paths())
        if not self.columns.titled(LABEL_TITLES):
            _note_columns(self.file, ", ".join(self.header.cells[k] for k in columns))
        names = [class_name(self._label(line, columns), self.literal) for line in self.lines]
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

    def agrees_with(self, labels: Mapping[str, str | None]) -> bool:
        """Whether, for want of a column with a label's title, some other gives these labels."""
        pairs = [(x.cells, name) for x in self.lines if (name := labels.get(self.path(x)))]
        columns = () if self.columns.titled(LABEL_TITLES) else range(len(self.header.cells))
        others = (k for k in columns if k not in self.reading)
        return bool(pairs) and any(all(cells[k] == name for cells, name in pairs) for k in others)

    def excluded(self) -> set[str]:
        """The paths that are marked not to be learnt from, whatever their labels."""
        return set(map(self.path, excluded_in(self.columns)))

    def checks(self) -> set[str]:
        return set(map(self.path, checks_in(self.columns)))

    def _header_names_an_image(self) -> bool:
        """Whether the first row of a table of ids, which has no header, was taken for one."""
        has_ids = not all(is_image_name(joined(line, self.reading)) for line in self.lines[:1])
        is_open = self.header.number and has_ids
        return bool(is_open and self.locator.near(joined(self.header, self.reading)))

    def _label(self, line: Line, columns: list[int]) -> str:
        if len(columns) == 1:
            return line.text(columns[0])
        return label_of(self.header.text(k) for k in columns if line.cells[k].casefold() in YES)

    def _cell(self, line: Line, reading: Reading) -> str:
        cell = joined(line, reading)
        is_odd = "\\" in cell or not cell.isprintable()
        if not is_odd or not self.locator.at(cell):  # A real file may have any name.
            cell = "/".join(filter(None, map(line.text, reading))).replace("\\", "/")
            cell = INVISIBLE.sub("", cell) if is_odd else cell
        if not cell:
            raise InputError(f"{line.place} has no path.")
        return cell

    def _check_totals(self, rows: list[tuple[Line, str, str]]) -> None:
        """Refuse a row that names no image, such as a total, and would bring a class of its own."""
        firsts: dict[str, Line] = {}
        for line, path, name in rows:
            if name and name not in firsts and (is_image_name(path) or not is_missing(path)):
                firsts[name] = line
        counts = Counter(name for _, _, name in rows)
        for line, _, name in rows:
            if name and name not in firsts and counts[name] == 1:
                raise InputError(
                    f"{line.place}: there is no image called {joined(line, self.reading)}. "
                    "Remove any row that is a total or a note."
                )
        self.label_places = {name: line.place for name, line in firsts.items()}

    def _check_delimiters(self) -> None:
        """Refuse rows with another delimiter than the header's, which would come as one cell."""
        for line in self.lines if len(self.header.cells) > 1 else ():
            cell = line.cells[0]
            other = not any(line.cells[1:]) and re.search(f"[{DELIMITERS}]", cell)
            is_path = 0 in self.reading and is_image_name(cell)
            if other and not is_path and not self.locator.at(cell):
                raise InputError(
                    f"{line.place} separates its cells with {other[0]!r}, and the header does not. "
                    "Use one delimiter throughout."
                )


@functools.cache  # A table is read several times.
def _note_columns(file: Path, titles: str) -> None:
    log.info("The classes of %s are taken from: %s", file, titles)

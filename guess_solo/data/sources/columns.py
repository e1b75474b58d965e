"""Works out what a table's columns are for, from their titles or else from their cells."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from guess_solo.data.classes import NO_CLASS
from guess_solo.data.finding import is_image_name
from guess_solo.data.sources.folder_names import GOOD
from guess_solo.data.sources.locating import Locator
from guess_solo.data.sources.names import MEASUREMENT, NO, YES
from guess_solo.data.sources.split_names import TRAIN, split_flagged, split_named
from guess_solo.data.sources.tables import ID_TITLES, PATH_TITLES, Line
from guess_solo.errors import InputError

LABEL_TITLES = ("label", "labels", "class", "classes", "classname", "category", "choice")
RANDOM_TITLE, EXCLUDED_TITLE = "random", "excluded"
SPLIT_TITLES = ("split", "subset", "set", "partition", "usage")
ORBIT_TITLES = ("orbit", "orbitid", "orbitname")
CANONICAL_TITLES = ("canonical", "iscanonical", "canonicalimage", "canonicalpath")
SAMPLED_LINES, MAX_PAIRED, MAX_SPLITS = 32, 16, 32
SHORT_NAME = re.compile(r"[^\W\d_]+([ _'-][^\W\d_]+){0,2}")
"""Up to three words without digits, unlike an id or a caption."""

Reading = tuple[int, ...]
"""The columns whose cells make a path, with slashes between them."""


class Ambiguous(InputError):
    """A table that plainly describes the images, but can be read in two ways."""


@dataclass(frozen=True)
class Columns:
    header: Line
    lines: list[Line]

    def titled(self, known: Sequence[str]) -> list[int]:
        """The columns whose title is the first of `known`, or else any other of them."""
        wanted = known[:1] if known[0] in self.titles else known
        return [column for column, title in enumerate(self.titles) if title in wanted]

    def one(self, known: Sequence[str]) -> int:
        if len(columns := self.titled(known)) != 1:
            raise self.unclear(known[0])
        return columns[0]

    def unclear(self, title: str, reason: str = "") -> InputError:
        found = ", ".join(filter(None, self.header.cells))
        return InputError(
            f"{self.header.place} needs one column called {title}, and has: {found}.{reason} "
            f"Write {title} above the one that is meant."
        )

    def path_reading(self, locator: Locator) -> Reading:
        """The columns that lead to the files. If none do, the titles decide."""
        titled = self.titled(PATH_TITLES)
        sample = self.lines[:: max(1, len(self.lines) // SAMPLED_LINES)]
        for find in (locator.at, locator.near):
            for readings in self._readings(titled):
                found = {
                    reading: {find(joined(line, reading)) for line in sample} - {None}
                    for reading in readings
                }
                rows = {reading: len({joined(x, reading) for x in sample}) for reading in found}
                most = max(rows.values(), default=0)
                fitting = [reading for reading in found if 2 * len(found[reading]) > most]
                if any(found[reading] != found[fitting[0]] for reading in fitting):
                    raise self.unclear("path", " Several of them lead to images.")
                if fitting:
                    return fitting[0]
        named = titled or self.titled(ID_TITLES) or self._with_image_names(sample)
        if len(named) != 1:
            raise self.unclear("path", f" None leads to images in {self.header.table.parent}.")
        return (named[0],)

    def _readings(self, titled: list[int]) -> Iterator[list[Reading]]:
        """Yield single columns, and then pairs of a folder and a name. A titled one takes part."""
        everyone = range(len(self.titles))
        yield [(column,) for column in titled or everyone]
        pairs = itertools.permutations(everyone[:MAX_PAIRED], 2)
        yield [pair for pair in pairs if not titled or not set(pair).isdisjoint(titled)]

    def _with_image_names(self, sample: list[Line]) -> list[int]:
        def names_images(column: int) -> bool:
            return 2 * sum(is_image_name(line.cells[column]) for line in sample) > len(sample)

        return list(filter(names_images, range(len(self.titles))))

    def label_columns(self, path: Reading, is_asked: bool = True) -> list[int]:
        """The column with the labels, or a column of flags for each class, or none.

        Unless labels were `asked` for, a column of captions or of sizes is no fault.
        """
        if self.titled(LABEL_TITLES):
            return [self.one(LABEL_TITLES)]
        known = {RANDOM_TITLE, EXCLUDED_TITLE, *ORBIT_TITLES, *CANONICAL_TITLES, ""}
        known |= {*PATH_TITLES, *ID_TITLES}
        taken = {*path, self.split_column}
        others = [k for k, title in enumerate(self.titles) if k not in taken and title not in known]
        if is_asked and len(others) + len(path) <= 2:
            return others
        flags = [column for column in others if self.values(column) <= YES | NO]
        classes = [k for k in others if k not in flags and self._may_hold_classes(k)]
        if len(flags) > 1 and not classes:
            self._check_flags(flags, [column for column in others if column not in flags])
            return flags
        found = classes + [k for k in flags if self._may_hold_classes(k)]
        if len(found) == 1 and not any(map(self._may_hold_first_labels, {*others} - {*found})):
            return found
        if found or is_asked:
            raise self.unclear("label")
        return []

    def _check_flags(self, flags: list[int], others: list[int]) -> None:
        """Refuse a class that an odd mark would hide, and an image that is said to have none."""
        marks, zeros = YES | NO, NO - {""}
        for column in others:
            if len(self.values(column) - marks) <= 2 and self._share(column, marks) >= 0.5:
                odd = next(x for x in self.lines if x.cells[column].casefold() not in marks)
                raise Ambiguous(
                    f"{odd.place}: is {self.header.cells[column]} a class? Then write 1 or 0, "
                    f"and not {odd.cells[column]!r}. Otherwise remove that column."
                )
        for line in self.lines:
            if all(line.cells[column].casefold() in zeros for column in flags):
                raise Ambiguous(f"{line.place} {NO_CLASS} If it has no label yet, empty its cells.")

    def _share(self, column: int, values: Collection[str]) -> float:
        """The share of a column's cells that hold one of these values."""
        return sum(x.cells[column].casefold() in values for x in self.lines) / len(self.lines)

    def _may_hold_classes(self, column: int) -> bool:
        """Whether a column has names that recur, unlike ids, captions and measurements."""
        cells = [line.cells[column] for line in self.lines if line.cells[column]]
        is_recurring = 1 < len(set(cells)) <= 2 * len(cells) / 3
        return is_recurring and not any(map(MEASUREMENT.fullmatch, set(cells)))

    def _may_hold_first_labels(self, column: int) -> bool:
        """Whether a column is mostly empty, or has short names, or calls all images good."""
        if self._share(column, {""}) > 0.5:
            return True
        values = self.values(column) - {""}
        return all(map((GOOD if len(values) == 1 else SHORT_NAME).fullmatch, values))

    @cached_property
    def split_column(self) -> int | None:
        """The column whose cells name splits, or whose title does, as `is_valid`.

        A few cells that name none do not hide it, or its held-out images would be learnt.
        """
        labels = self.titled(LABEL_TITLES)
        for column, title in enumerate(self.titles):
            values = self.values(column) - {""}
            if values and column not in labels and _gives_splits(title, values):
                return column
        return None

    @cached_property
    def titles(self) -> list[str]:
        return self.header.titles

    def values(self, column: int) -> set[str]:
        """A column's distinct cells, without their case."""
        return {cell.casefold() for cell in {line.cells[column] for line in self.lines}}


def _gives_splits(title: str, values: set[str]) -> bool:
    if split_flagged(title) or all(map(split_named, values)):
        return True
    named = list(filter(None, map(split_named, values))) if len(values) <= MAX_SPLITS else []
    has_both = TRAIN in named and len(set(named)) > 1 and 2 * len(named) > len(values)
    return has_both or (bool(named) and title in SPLIT_TITLES)


def joined(line: Line, reading: Reading) -> str:
    return "/".join(filter(None, (line.cells[column] for column in reading)))

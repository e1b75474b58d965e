"""Works out what a table's columns are for, from their titles or else from their cells."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from guess_solo.data.finding import is_image_name
from guess_solo.data.sources.locating import Locator
from guess_solo.data.sources.names import MEASUREMENT, is_unlabelled
from guess_solo.data.sources.split_names import TRAIN, split_named
from guess_solo.data.sources.tables import ID_TITLES, PATH_TITLES, Line
from guess_solo.errors import InputError

LABEL_TITLES = ("label", "labels", "class", "classes", "classname", "category", "choice")
RANDOM_TITLE, EXCLUDED_TITLE = "random", "excluded"
SPLIT_TITLES = ("split", "subset", "set", "partition", "usage")
ORBIT_TITLES = ("orbit", "orbitid", "orbitname")
CANONICAL_TITLES = ("canonical", "iscanonical", "canonicalimage", "canonicalpath")
YES = frozenset({"1", "1.0", "true", "yes", "y", "x"})
NO = frozenset({"", "0", "0.0", "false", "no", "n"})
NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
SAMPLED_LINES, MAX_PAIRED = 32, 16

Reading = tuple[int, ...]
"""The columns whose cells make a path, with slashes between them."""


class UnknownMark(InputError):
    """A cell that should say whether an image is held out, excluded or a check, and does not."""


@dataclass(frozen=True)
class Columns:
    header: Line
    lines: list[Line]

    def titled(self, known: Sequence[str]) -> list[int]:
        """The columns whose title is the first of `known`, or else any other of them."""
        wanted = known[:1] if known[0] in self._titles else known
        return [column for column, title in enumerate(self._titles) if title in wanted]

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
        everyone = range(len(self._titles))
        yield [(column,) for column in titled or everyone]
        pairs = itertools.permutations(everyone[:MAX_PAIRED], 2)
        yield [pair for pair in pairs if not titled or not set(pair).isdisjoint(titled)]

    def _with_image_names(self, sample: list[Line]) -> list[int]:
        def names_images(column: int) -> bool:
            return 2 * sum(is_image_name(line.cells[column]) for line in sample) > len(sample)

        return list(filter(names_images, range(len(self._titles))))

    def label_columns(self, path: Reading, is_asked: bool = True) -> list[int]:
        """The column with the labels, or a column of flags for each class, or none.

        Unless labels were `asked` for, a column of captions or of sizes is no fault.
        """
        if self.titled(LABEL_TITLES):
            return [self.one(LABEL_TITLES)]
        known = (
            RANDOM_TITLE,
            EXCLUDED_TITLE,
            *ORBIT_TITLES,
            *CANONICAL_TITLES,
            *PATH_TITLES,
            *ID_TITLES,
            "",
        )
        taken = {*path, self.split_column}
        others = [
            k for k, title in enumerate(self._titles) if k not in taken and title not in known
        ]
        if is_asked and len(others) + len(path) <= 2:
            return others
        flags = [column for column in others if self._values(column) <= YES | NO]
        classes = [k for k in others if k not in flags and self._may_hold_classes(k)]
        if len(flags) > 1 and not classes:
            return flags
        if len(found := classes + [k for k in flags if self._may_hold_classes(k)]) == 1:
            return found
        if found or is_asked:
            raise self.unclear("label")
        return []

    def _may_hold_classes(self, column: int) -> bool:
        """Whether a column has names that recur, unlike ids, captions and measurements."""
        cells = [line.cells[column] for line in self.lines if line.cells[column]]
        is_recurring = 1 < len(set(cells)) <= 2 * len(cells) / 3
        return is_recurring and not any(map(MEASUREMENT.fullmatch, set(cells)))

    @cached_property
    def split_column(self) -> int | None:
        """The column whose cells name splits, or whose title does, as `is_valid`.

        A few cells that name none do not hide it, or its held-out images would be learnt.
        """
        labels = self.titled(LABEL_TITLES)
        for column, title in enumerate(self._titles):
            values = self._values(column) - {""}
            named = list(filter(None, map(split_named, values)))
            has_both = TRAIN in named and len(set(named)) > 1 and 2 * len(named) > len(values)
            are_splits = named and (title in SPLIT_TITLES or has_both or len(named) == len(values))
            if values and column not in labels and (are_splits or self._flagged_split(column)):
                return column
        return None

    def splits(self) -> list[str]:
        """Each line's split. Unless the table has both kinds, all are for training."""
        if (column := self.split_column) is not None:
            flagged = self._flagged_split(column)
            splits = [self._split_of(line, column, flagged) for line in self.lines]
            if TRAIN in splits:
                return splits
        return [TRAIN] * len(self.lines)

    def _flagged_split(self, column: int) -> str:
        """The split that a title such as `is_valid` names, or nothing."""
        title = self._titles[column]
        return split_named(title[2:]) if title.startswith("is") else ""

    def _split_of(self, line: Line, column: int, flagged: str) -> str:
        cell = line.cells[column].casefold()
        if not cell or is_unlabelled(cell):
            return TRAIN
        if flagged and cell in YES | NO:
            return flagged if cell in YES else "val" if flagged == TRAIN else TRAIN
        if split := split_named(cell):
            return split
        raise UnknownMark(
            f"{line.place}: the column {self.header.cells[column]} says which images are held out, "
            f"so it must be {'true or false' if flagged else 'train, val or test'}, and not "
            f"{line.cells[column]!r}. To ignore the column, set data.literal=true."
        )

    def checks(self) -> list[Line]:
        """The lines whose `random` is true. A column of random numbers by that name marks none."""
        lines = self._ticked(RANDOM_TITLE, "was drawn at random", NUMBER.fullmatch)
        return [] if self.has_random_numbers else lines

    @property
    def has_random_numbers(self) -> bool:
        values = (value for k in self.titled([RANDOM_TITLE]) for value in self._values(k))
        return any(value not in YES | NO and NUMBER.fullmatch(value) for value in values)

    def excluded(self) -> list[Line]:
        """The lines whose `excluded` is true."""
        return self._ticked(EXCLUDED_TITLE, "is left out")

    def _ticked(
        self, title: str, meaning: str, is_ignored: Callable[[str], object] = lambda _: False
    ) -> list[Line]:
        """The lines that are true in this column. An unknown mark is not taken for false."""
        if not self.titled([title]):
            return []
        column = self.one([title])
        for line in self.lines:
            if (cell := line.cells[column]).casefold() not in YES | NO and not is_ignored(cell):
                raise UnknownMark(
                    f"{line.place}: the column {title} says whether an image {meaning}, "
                    f"so it must be true or false, and not {cell!r}."
                )
        return [line for line in self.lines if line.cells[column].casefold() in YES]

    @cached_property
    def _titles(self) -> list[str]:
        return self.header.titles

    def _values(self, column: int) -> set[str]:
        return {cell.casefold() for cell in {line.cells[column] for line in self.lines}}


def joined(line: Line, reading: Reading) -> str:
    return "/".join(filter(None, (line.cells[column] for column in reading)))

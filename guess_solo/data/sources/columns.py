"""Finds what a sheet's columns are for. What their titles and cells cannot show is asked."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from guess_solo.config.data import Reading
from guess_solo.data.finding import is_image_name
from guess_solo.data.labels import MEASUREMENT, NO, YES, is_unlabelled
from guess_solo.data.sources.locating import Locator
from guess_solo.data.sources.sheets import (
    BOX_TITLE,
    ID_TITLES,
    LABEL_TITLES,
    PATH_TITLES,
    POINT_TITLE,
    Line,
    Sheet,
    plain_title,
)
from guess_solo.data.sources.split_names import TRAIN, split_flagged, split_named
from guess_solo.errors import Ambiguous, Question

RANDOM_TITLE, EXCLUDED_TITLE, GROUP_TITLE = "random", "excluded", "group"
CONFIRMED_TITLE = "label_confirmed"
PREDICTED_POINT = "predicted_point"
ABSOLUTE_PATH = "absolute_path"
"""The column in which our results name the file, if `path` is as the user's table had it."""
SPLIT_TITLES = ("split", "subset", "set", "partition", "usage")
ORBIT_TITLES = ("orbit", "orbitid", "orbitname")
CANONICAL_TITLES = ("canonical", "iscanonical", "canonicalimage", "canonicalpath")
NOT_LABELS = frozenset({
    "", plain_title(ABSOLUTE_PATH), RANDOM_TITLE, EXCLUDED_TITLE, *ORBIT_TITLES, *CANONICAL_TITLES,
    *PATH_TITLES, *ID_TITLES, plain_title(CONFIRMED_TITLE), BOX_TITLE, POINT_TITLE,
    plain_title(PREDICTED_POINT),
})  # fmt: skip
ZERO_OR_ONE = frozenset({"0", "0.0", "false", "1", "1.0", "true"})
ANY_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
SAMPLED_LINES, MAX_PAIRED, MAX_SPLITS = 32, 16, 32

PathColumns = tuple[int, ...]
"""The columns whose cells make a path, with slashes between them."""


def joined(line: Line, columns: PathColumns) -> str:
    return "/".join(line.cells[column] for column in columns if line.cells[column])


@dataclass(frozen=True)
class Columns:
    sheet: Sheet
    reading: Reading

    @cached_property
    def titles(self) -> list[str]:
        return self.sheet.header.titles

    def name(self, column: int) -> str:
        return self.sheet.header.cells[column]

    def values(self, column: int) -> set[str]:
        """A column's distinct cells that are not empty, without their case."""
        cells = {line.cells[column] for line in self.sheet.lines}
        return {cell.casefold() for cell in cells if cell}

    def titled(self, known: Sequence[str]) -> list[int]:
        """The columns whose title is the first of `known`, or else any other of them."""
        wanted = known[:1] if known[0] in self.titles else known
        return [column for column, title in enumerate(self.titles) if title in wanted]

    def one(self, known: Sequence[str]) -> int:
        columns = self.titled(known)
        if len(columns) != 1:
            raise Ambiguous(
                f"{self.sheet.header.place} needs one column called {known[0]}, and has: "
                f"{self._listed()}. Write {known[0]} above the one that is meant."
            )
        return columns[0]

    def named(self, text: str | None) -> list[int]:
        """The columns that a user has named, as `species` or `cat,dog`. Empty if any is missing."""
        if not text:
            return []
        whole = self._called(text)
        found = [whole] if whole else [self._called(name) for name in text.split(",")]
        if any(len(columns) > 1 for columns in found):
            raise Ambiguous(f"{self.sheet.name} has several columns called {text}. Rename one.")
        return [columns[0] for columns in found] if all(found) else []

    def instead_of(self, missing: str, key: str) -> Question:
        names = [cell for cell in self.sheet.header.cells if cell]
        text = (
            f"{self.sheet.name} has no column {missing}. Which is meant? It has: {self._listed()}."
        )
        return Question(text, key, difflib.get_close_matches(missing, names, len(names), cutoff=0))

    def _called(self, name: str) -> list[int]:
        exact = [k for k, cell in enumerate(self.sheet.header.cells) if cell == name]
        return exact or self.titled([plain_title(name)]) or self.titled([f"column{name}"])

    def _listed(self) -> str:
        return ", ".join(cell for cell in self.sheet.header.cells if cell)

    def paths(self, locator: Locator) -> PathColumns:
        """The columns that lead to the files. If none do, the titles decide."""
        sample = self.sheet.lines[:: max(1, len(self.sheet.lines) // SAMPLED_LINES)]
        for column in self.titled([plain_title(ABSOLUTE_PATH)]):
            if any(locator.exact(line.cells[column]) for line in sample):
                return (column,)
        if named := self.named(self.reading.path_column):
            return tuple(named)

        for find in (locator.exact, locator.only_fit, locator.any_namesake):
            for candidates in self._path_candidates():
                cells = {own: {joined(line, own) for line in sample} for own in candidates}
                files = {own: set(map(find, cells[own])) - {None} for own in candidates}
                most = max(map(len, cells.values()), default=0)
                fitting = [own for own in candidates if 2 * len(files[own]) > most]
                if any(files[own] != files[fitting[0]] for own in fitting):
                    raise self._which_path("Several of them lead to images.", fitting)
                if fitting:
                    return fitting[0]

        columns = self.titled(PATH_TITLES) or self.titled(ID_TITLES) or self._naming_images(sample)
        if len(columns) != 1:
            candidates = [(column,) for column in columns or range(len(self.titles))]
            raise self._which_path(f"None leads to images in {locator.root}.", candidates)
        return (columns[0],)

    def _path_candidates(self) -> Iterator[list[PathColumns]]:
        """Yield single columns, and then pairs of a folder and a name. A titled one takes part."""
        titled, every = self.titled(PATH_TITLES), range(len(self.titles))
        yield [(column,) for column in titled or every]
        pairs = itertools.permutations(every[:MAX_PAIRED], 2)
        yield [pair for pair in pairs if not titled or set(pair) & set(titled)]

    def _naming_images(self, sample: list[Line]) -> list[int]:
        def names_images(column: int) -> bool:
            return 2 * sum(is_image_name(line.cells[column]) for line in sample) > len(sample)

        return [column for column in range(len(self.titles)) if names_images(column)]

    def _which_path(self, reason: str, candidates: list[PathColumns]) -> Question:
        text = f"Which column of {self.sheet.name} names the images? It has: {self._listed()}."
        choices = [",".join(map(self.name, columns)) for columns in candidates]
        return Question(f"{text} {reason}", "path_column", choices)

    def labels(self, paths: PathColumns) -> list[int]:
        """The column with the labels, or a column of 0 and 1 for each class, or none.

        It raises a `Question` if any other column could hold the labels.
        """
        if named := self.named(self.reading.label_column):
            if tuple(named) == paths:
                raise self.which_label(self.unexplained(paths))
            return named
        titled = self.titled(LABEL_TITLES)
        if len(titled) == 1:
            return titled
        others = titled or self.unexplained(paths)
        filled = [column for column in others if self.values(column)]
        if not filled and not titled and self._may_be_labels:
            raise self.which_label([])
        if not filled:
            return others[:1] if titled else []

        flags = [column for column in others if self.values(column) <= YES | NO]
        texts = [column for column in filled if column not in flags]
        # An empty column counts as flags, but one filled column beside a text is too little.
        filled_flags = [column for column in filled if column in flags]
        are_classes = len(filled_flags) > 1 or (len(flags) > 1 and not texts)
        if are_classes and not any(map(self.may_hold_classes, texts)):
            self._check_no_flag_is_odd(texts)
            return flags
        if len(filled) == 1 and self.values(filled[0]) <= ZERO_OR_ONE:
            return filled
        raise self.which_label(filled)

    def has_known_labels(self) -> bool:
        """Whether the user or a title says which column holds the labels."""
        return bool(self.named(self.reading.label_column) or self.titled(LABEL_TITLES))

    def unexplained(self, paths: PathColumns) -> list[int]:
        """The columns that have no other meaning to us."""
        taken = {*paths, self.split_column, self.group_column}
        titles = enumerate(self.titles)
        return [k for k, title in titles if k not in taken and title not in NOT_LABELS]

    def which_label(self, candidates: list[int]) -> Question:
        likeliest = sorted(candidates, key=lambda column: not self.may_hold_classes(column))
        choices = [self.name(column) for column in likeliest]
        flags = [column for column in candidates if self.values(column) <= YES | NO]
        if len(flags) > 1:
            choices = [self.name(column) for column in likeliest if column not in flags]
            choices.insert(1, ",".join(map(self.name, flags)))
        choices += map(self.name, self._may_be_labels)
        text = (
            f"Which column of {self.sheet.name} holds the labels? It has: {self._listed()}. "
            "If there are none yet, add a column called label."
        )
        return Question(text, "label_column", choices)

    def may_hold_classes(self, column: int) -> bool:
        """Whether a column has names that recur, unlike ids, captions and measurements."""
        cells = [line.cells[column] for line in self.sheet.lines if line.cells[column]]
        distinct = set(cells)
        is_recurring = 1 < len(distinct) <= 2 * len(cells) / 3
        return is_recurring and not any(map(MEASUREMENT.fullmatch, distinct))

    def _check_no_flag_is_odd(self, texts: list[int]) -> None:
        """Refuse a column that would be a class but for a cell or two."""
        lines = self.sheet.lines
        for column in texts:
            odd = [line for line in lines if line.cells[column].casefold() not in YES | NO]
            is_mostly_flags = 2 * len(odd) <= len(lines)
            if is_mostly_flags and len(self.values(column) - YES - NO) <= 2:
                raise Ambiguous(
                    f"{odd[0].place}: is {self.name(column)} a class? Then write 1 or 0, and not "
                    f"{odd[0].cells[column]!r}. Otherwise name the classes with --label-column A,B."
                )

    @cached_property
    def group_column(self) -> int | None:
        """The column that the user names, or else one called group that is not the labels'."""
        named = self.named(self.reading.group_column)
        labels = self.named(self.reading.label_column)
        titled = [column for column in self.titled([GROUP_TITLE]) if column not in labels]
        return next(iter(named or titled), None)

    @property
    def _may_be_labels(self) -> list[int]:
        """The column of groups, if only its title says so."""
        is_said = self.named(self.reading.group_column)
        return [] if is_said or self.group_column is None else [self.group_column]

    def groups(self) -> list[str]:
        """Each line's group. A column that holds splits gives none."""
        column = self.group_column
        if column is None or column == self.split_column:
            return [""] * len(self.sheet.lines)
        return [line.text(column).strip() for line in self.sheet.lines]

    @cached_property
    def split_column(self) -> int | None:
        """The column whose cells name splits, or whose title does, as `is_valid`.

        A few cells that name none do not hide it, or its held-out images would be learnt.
        """
        labels = self.named(self.reading.label_column) or self.titled(LABEL_TITLES)
        for column, title in enumerate(self.titles):
            values = self.values(column)
            is_free = column not in labels and column not in self.named(self.reading.group_column)
            if values and is_free and _gives_splits(title, values):
                return column
        return None

    def splits(self) -> list[str]:
        """Each line's split. They are empty without such a column."""
        if self.split_column is None or self.reading.literal:
            return [""] * len(self.sheet.lines)
        return [self._split_of(line, self.split_column) for line in self.sheet.lines]

    def _split_of(self, line: Line, column: int) -> str:
        cell, flagged = line.cells[column].casefold(), split_flagged(self.titles[column])
        if not cell or is_unlabelled(cell):
            return TRAIN
        if flagged and cell in YES:
            return flagged
        if flagged and cell in NO:
            return "val" if flagged == TRAIN else TRAIN
        if split := split_named(cell):
            return split
        allowed = "true or false" if flagged else "train, val or test"
        raise Ambiguous(
            f"{line.place}: the column {self.name(column)} says which images are held out, so it "
            f"must be {allowed}, and not {line.cells[column]!r}. "
            "To ignore the column, set data.literal=true."
        )

    def place_column(self, title: str) -> int | None:
        """The column of boxes or of points, unless the user has named it as something else."""
        said = self.reading.path_column, self.reading.label_column, self.reading.group_column
        if not self.titled([title]) or any(
            self.named(name) == [self.one([title])] for name in said
        ):
            return None
        return self.one([title])

    def are_excluded(self) -> list[bool]:
        return self._ticks(EXCLUDED_TITLE, "is left out")

    def are_confirmed(self) -> list[bool]:
        return self._ticks(plain_title(CONFIRMED_TITLE), "has had its label confirmed")

    def are_random(self) -> list[bool]:
        """Whether each line is marked as random. A column of random numbers marks none."""
        if self.has_random_numbers():
            return [False] * len(self.sheet.lines)
        return self._ticks(RANDOM_TITLE, "was drawn at random")

    def has_random_numbers(self) -> bool:
        values = (self.values(column) - YES - NO for column in self.titled([RANDOM_TITLE]))
        return any(odd and all(map(ANY_NUMBER.fullmatch, odd)) for odd in values)

    def _ticks(self, title: str, meaning: str) -> list[bool]:
        """A column of true and false. Any other word is refused, since it may mean either."""
        if not self.titled([title]):
            return [False] * len(self.sheet.lines)
        column = self.one([title])
        odd = [line for line in self.sheet.lines if line.cells[column].casefold() not in YES | NO]
        if odd:
            words = [line for line in odd if not ANY_NUMBER.fullmatch(line.cells[column])]
            line = (words or odd)[0]
            raise Ambiguous(
                f"{line.place}: the column {title} says whether an image {meaning}, "
                f"so it must be true or false, and not {line.cells[column]!r}."
            )
        return [line.cells[column].casefold() in YES for line in self.sheet.lines]


def _gives_splits(title: str, values: set[str]) -> bool:
    if split_flagged(title):
        return True
    if len(values) > MAX_SPLITS:
        return False
    named = [split for split in map(split_named, values) if split]
    if len(named) == len(values) or (named and title in SPLIT_TITLES):
        return True
    return TRAIN in named and len(set(named)) > 1 and 2 * len(named) > len(values)

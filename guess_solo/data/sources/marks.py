"""Reads the columns that mark a table's images as held out, excluded or drawn at random.

An unknown mark is refused. Taken for none, it would get an image learnt that must not be.
"""

import re

from guess_solo.data.sources.columns import EXCLUDED_TITLE, RANDOM_TITLE, Ambiguous, Columns
from guess_solo.data.sources.names import NO, YES, is_unlabelled
from guess_solo.data.sources.split_names import TRAIN, split_flagged, split_named
from guess_solo.data.sources.tables import Line

NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def splits_in(columns: Columns) -> list[str]:
    """Each line's split. Unless the table has both kinds, all are for training."""
    if (column := columns.split_column) is not None:
        title, flagged = columns.header.cells[column], split_flagged(columns.titles[column])
        splits = [_split_of(line, column, title, flagged) for line in columns.lines]
        if TRAIN in splits:
            return splits
    return [TRAIN] * len(columns.lines)


def _split_of(line: Line, column: int, title: str, flagged: str) -> str:
    cell = line.cells[column].casefold()
    if not cell or is_unlabelled(cell):
        return TRAIN
    if flagged and cell in YES | NO:
        return flagged if cell in YES else "val" if flagged == TRAIN else TRAIN
    if split := split_named(cell):
        return split
    raise Ambiguous(
        f"{line.place}: the column {title} says which images are held out, so it must be "
        f"{'true or false' if flagged else 'train, val or test'}, and not {line.cells[column]!r}. "
        "To ignore the column, set data.literal=true."
    )


def checks_in(columns: Columns) -> list[Line]:
    """The lines whose `random` is true. A column of random numbers by that name marks none."""
    numbers = random_numbers_in(columns)
    lines = _ticked(columns, RANDOM_TITLE, "was drawn at random", numbers)
    return [] if numbers else lines


def random_numbers_in(columns: Columns) -> set[str]:
    """The numbers under `random`, other than those that mean true or false."""
    values = (value for k in columns.titled([RANDOM_TITLE]) for value in columns.values(k))
    return set(filter(NUMBER.fullmatch, values)) - YES - NO


def excluded_in(columns: Columns) -> list[Line]:
    return _ticked(columns, EXCLUDED_TITLE, "is left out", set())


def _ticked(columns: Columns, title: str, meaning: str, ignored: set[str]) -> list[Line]:
    if not columns.titled([title]):
        return []
    column, known = columns.one([title]), YES | NO | ignored
    for line in columns.lines:
        if line.cells[column].casefold() not in known:
            raise Ambiguous(
                f"{line.place}: the column {title} says whether an image {meaning}, "
                f"so it must be true or false, and not {line.cells[column]!r}."
            )
    return [line for line in columns.lines if line.cells[column].casefold() in YES]

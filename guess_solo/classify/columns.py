"""Puts a result's columns beside those of the table that listed its images."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from guess_solo.data.boxes import box_cell, file_of, name_of, parse_box
from guess_solo.data.sources.columns import ABSOLUTE_PATH, GROUP_TITLE
from guess_solo.data.sources.sheets import BOX_TITLE, plain_title
from guess_solo.data.table import Row, Table
from guess_solo.errors import require_extra

if TYPE_CHECKING:
    import pandas as pd

Cells = dict[str, Sequence[Any]]
"""The cells of each column, by its name."""


def path_columns(rows: Sequence[Row]) -> Cells:
    """`path` as the user's table has it, any `box` and, where it differs, the absolute path."""
    absolute = [file_of(row.path) for row in rows]
    listed = [row.listed_as or file for row, file in zip(rows, absolute, strict=True)]
    columns: Cells = {"path": listed}
    if any(boxes := [box_cell(row.path) for row in rows]):
        columns[BOX_TITLE] = boxes
    if listed != absolute:
        columns[ABSOLUTE_PATH] = absolute
    return columns


def path_and_box(name: str, has_boxes: bool) -> dict[str, Any]:
    """The start of a list's row for the image of this name."""
    return {"path": file_of(name), BOX_TITLE: box_cell(name)} if has_boxes else {"path": name}


def name_in(row: Mapping[str, Any]) -> str:
    """The name of the image that a list's row is of."""
    return name_of(row["path"], parse_box(row.get(BOX_TITLE, "")))


def beside_the_table(table: Table, results: Mapping[str, Any]) -> Cells:
    """`path`, then the `results`, and then the cells of the user's other columns."""
    paths = path_columns(table.rows)
    first = {name: cells for name, cells in paths.items() if name != ABSOLUTE_PATH}
    columns = {**first, **results} | paths
    if any(row.group and not row.line for row in table.rows):
        columns[GROUP_TITLE] = [row.group for row in table.rows]
    for name, cells in _users_columns(table.rows).items():
        if name == "path":  # It may be only a part of the path, such as its folder.
            columns[name] = [cell or path for cell, path in zip(cells, paths[name], strict=True)]
        elif not _repeats_box(name, paths):
            columns[_free(name, results)] = cells
    return columns


def as_frame(table: Table, results: Mapping[str, Any]) -> "pd.DataFrame":
    """As `beside_the_table`. The user's columns have the types that pandas gave or would give."""
    require_extra("pandas", "pandas")
    import pandas as pd

    ours = path_columns(table.rows)
    frame = pd.DataFrame(beside_the_table(table, results))
    if table.frame is not None:
        theirs = table.frame.iloc[[row.line.number - 1 for row in table.rows if row.line]]
        theirs = theirs.loc[:, ~theirs.columns.duplicated()]
        frame = frame.drop(columns=[name for name in theirs.index.names if name in frame])
        frame.index = theirs.index
    elif texts := _users_columns(table.rows):
        texts |= {"path": frame["path"].tolist()} if "path" in texts else {}
        text = io.StringIO()
        csv.writer(text).writerows([list(texts), *zip(*texts.values(), strict=True)])
        theirs = pd.read_csv(io.StringIO(text.getvalue()), encoding_errors="surrogateescape")
    else:
        return frame
    for name in theirs.columns:
        if name != ABSOLUTE_PATH and not _repeats_box(str(name), ours):
            frame[_free(str(name), results)] = theirs[name].array
    return frame


def _users_columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for index, row in enumerate(rows):
        for name, cell in zip(row.line.header, row.line.cells, strict=False) if row.line else ():
            if name and name != ABSOLUTE_PATH:
                if name not in columns:
                    columns[name] = [""] * len(rows)
                columns[name][index] = columns[name][index] or cell
    return columns


def _repeats_box(name: str, paths: Cells) -> bool:
    return BOX_TITLE in paths and plain_title(name) == BOX_TITLE


def _free(name: str, results: Mapping[str, Any]) -> str:
    """A name for one of the user's columns that no result has."""
    return f"input_{name}" if name in results else name

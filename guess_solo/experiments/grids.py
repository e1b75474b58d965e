"""A row's grid of settings. A cell is one value for each of its keys."""

import itertools
import json
from typing import Any

Grid = dict[str, list[Any]]
Cell = dict[str, Any]


def cells_of(grid: Grid) -> list[Cell]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def as_overrides(cell: Cell) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in cell.items()]


def describe(cell: Cell) -> str:
    """A cell as `rate=0.001 beta=0.1`. A key keeps its section only where that is needed."""
    endings = [key.rpartition(".")[2] for key in cell]
    is_short = [ending != "name" and endings.count(ending) == 1 for ending in endings]
    return " ".join(
        f"{ending if short else key}={value if isinstance(value, str) else json.dumps(value)}"
        for (key, value), ending, short in zip(cell.items(), endings, is_short, strict=True)
    )


def at_edges(cell: Cell, grid: Grid) -> Cell:
    """The cell's numbers beyond which nothing was tried. Nothing is expected below a zero."""
    numbers = {
        key: values
        for key, values in grid.items()
        if len(values) > 1 and all(type(value) in (int, float) for value in values)
    }
    return {
        key: cell[key]
        for key, values in numbers.items()
        if cell[key] == max(values) or cell[key] == min(values) != 0
    }

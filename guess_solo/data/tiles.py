"""Cuts large images into tiles, and says which boxes must share a fold."""

import numbers
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guess_solo.config.data import MIN_TILE, Unreadable
from guess_solo.data.boxes import Box, file_and_box, name_of
from guess_solo.data.cropping import extent_of
from guess_solo.data.reading import Skips
from guess_solo.data.table import Row, Table
from guess_solo.errors import InputError
from guess_solo.messages import with_progress

ENOUGH_FILES = 10
BLOCKS_A_SIDE, MIN_TILES_A_BLOCK_SIDE = 4, 2


def tiled(table: Table, side: int | None, unreadable: Unreadable) -> Table:
    """The table with each large image as its tiles, which have no label.

    Boxes, and images that fit in one tile, stay whole.
    """
    if side is None:
        return table
    if not isinstance(side, numbers.Integral) or side < MIN_TILE:
        raise InputError(f"tile must be a whole number of {MIN_TILE} pixels or more, not {side!r}.")
    if table.pictures:
        raise InputError("Only files can be cut into tiles, and these images are in memory.")
    tiles: dict[str, Row] = {}
    faults = []
    for row in with_progress(table.rows, "Measuring images", len(table)):
        try:
            tiles |= {tile.path: tile for tile in _tiles(row, int(side))}
        except InputError as error:
            faults.append(error)
            tiles[row.path] = row._replace(label="")  # So that the results list it as skipped.
    Skips(unreadable, len(table)).refuse_too_many(faults)  # A file weighs more than a tile.
    return replace(table, rows=list(tiles.values()), class_folders=frozenset())


def _tiles(row: Row, side: int) -> list[Row]:
    if file_and_box(row.path)[1]:
        return [row]
    row = row._replace(label="", is_random=False, points=())
    width, height = extent_of(row.path).size
    if max(width, height) <= side:
        return [row]
    return [
        row._replace(path=name_of(row.path, Box(left, top, right, bottom)))
        for top, bottom in _spans(height, side)
        for left, right in _spans(width, side)
    ]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    """The last tile ends at the edge and overlaps its neighbour, so that all have one size."""
    side = min(side, length)
    starts = [*range(0, length - side, side), length - side]
    return [(start, start + side) for start in starts]


def neighbourhoods(names: Sequence[str]) -> np.ndarray:
    """A number for each image, which those share that must lie in one fold.

    They are the boxes of one file or, for the tiles of a few files, blocks of neighbouring tiles.
    """
    parts = [file_and_box(name) for name in names]
    extents: dict[str, int] = {}
    sizes = set()
    for file, box in parts:
        if box:
            extents[file] = max(extents.get(file, 0), box.right, box.bottom)
            sizes.add((file, box.size))
    are_tiles_of_few = len(sizes) == len(extents) < ENOUGH_FILES

    firsts: dict[object, int] = {}
    found = []
    for index, (file, box) in enumerate(parts):
        key: object = file if file in extents else index
        if box and are_tiles_of_few:
            tile = max(box.size)
            block = tile * max(MIN_TILES_A_BLOCK_SIDE, extents[file] // tile // BLOCKS_A_SIDE)
            key = file, box.left // block, box.top // block
        found.append(firsts.setdefault(key, index))
    return np.array(found, int)

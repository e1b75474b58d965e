"""Boxes and points, in pixels of the upright image.

A box is an image of its own. Its name is its file's path with the box after it, so that whatever
knows an image by its name knows a box too.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from guess_solo.errors import InputError

FORMS = {"box": "left top right bottom", "point": "x y"}
MARK = "#box="
NAME = re.compile(rf"(.*){MARK}(\d+),(\d+),(\d+),(\d+)", re.DOTALL)
BETWEEN_NUMBERS = re.compile(r"[\s,()\[\]]+")

BETWEEN_POINTS = re.compile(r";|[)\]]\s*,\s*[(\[]")
"""A semicolon, or what Python writes between the pairs of a list."""


class Point(NamedTuple):
    x: float
    y: float

    def __str__(self) -> str:
        return f"{self.x:.10g} {self.y:.10g}"


class Box(NamedTuple):
    """The first pixel reaches from 0 to 1."""

    left: int
    top: int
    right: int
    bottom: int

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    def contains(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom

    def check_inside(self, width: int, height: int) -> None:
        if self.right > width or self.bottom > height or min(self) < 0:
            raise InputError(f"the box {self} reaches outside its image of {width} x {height}")

    def shares_of(self, point: Point) -> tuple[float, float]:
        """How far across and down the box a point lies, from 0 to 1."""
        width, height = self.size
        return (point.x - self.left) / width, (point.y - self.top) / height

    def point_at(self, across: float, down: float) -> Point:
        """The pixel that lies these shares of the way across and down."""
        width, height = self.size
        x, y = min(int(across * width), width - 1), min(int(down * height), height - 1)
        return Point(self.left + x, self.top + y)


def name_of(file: str, box: Box | None) -> str:
    return f"{file}{MARK}{','.join(map(str, box))}" if box else file


def file_and_box(name: str) -> tuple[str, Box | None]:
    if MARK in name and (found := NAME.fullmatch(name)):
        return found[1], Box(*map(int, found.groups()[1:]))
    return name, None


def file_of(name: str) -> str:
    return file_and_box(name)[0]


def file_by_file(names: Sequence[str], rows: Iterable[int]) -> list[int]:
    """Some `rows` of `names`, with each file's boxes in turn, so that it is decoded once."""
    by_file = defaultdict[str, list[int]](list)
    for row in rows:
        by_file[file_of(names[row])].append(row)
    return list(itertools.chain.from_iterable(by_file.values()))


def box_cell(name: str) -> str:
    """What a table's column `box` says of an image of this name."""
    return str(file_and_box(name)[1] or "")


def parse_box(cell: str) -> Box | None:
    if not cell:
        return None
    box = Box(*map(round, _numbers(cell, "box")))
    if min(box.size) < 1:
        raise InputError(
            f"the box {cell} has no width or height. Write it as left top right bottom"
        )
    return box


def parse_points(cell: str) -> tuple[Point, ...]:
    parts = BETWEEN_POINTS.split(cell)
    return tuple(Point(*_numbers(part, "point")) for part in parts if part.strip(" []"))


def points_cell(points: tuple[Point, ...]) -> str:
    return ";".join(map(str, points))


def _numbers(text: str, column: str) -> list[float]:
    form = FORMS[column]
    try:
        numbers = [float(word) for word in BETWEEN_NUMBERS.split(text) if word]
    except ValueError:
        numbers = []
    if len(numbers) != len(form.split()) or not all(map(math.isfinite, numbers)):
        several = "Write ; between points. " if column == "point" and len(numbers) > 2 else ""
        raise InputError(
            f"the column {column} must hold {form} in pixels, and not {text[:60]!r}. {several}"
            "If it means something else, rename it"
        )
    if max(numbers) <= 1 and not all(number.is_integer() for number in numbers):
        raise InputError(f"the {column} {text} is in shares of its image. Write it in pixels")
    return numbers

"""Reads the boxes and points that a sheet marks in its images."""

import contextlib
import functools
import logging
from collections.abc import Iterator

from guess_solo.data.boxes import FORMS, Box, Point, file_and_box, name_of, parse_box, parse_points
from guess_solo.data.cropping import extent_of
from guess_solo.data.sources.columns import Columns
from guess_solo.data.sources.sheets import BOX_TITLE, POINT_TITLE, Line
from guess_solo.errors import InputError

log = logging.getLogger(__name__)

LOOK_ALIKES = {
    BOX_TITLE: ("boxes", "bbox", "boundingbox"),
    POINT_TITLE: ("points", "click", "clicks"),
}
"""Titles that are not taken for ours, since their numbers may be in another order or unit."""


class Marks:
    """What lies outside its image is refused, with its line."""

    def __init__(self, columns: Columns) -> None:
        self._boxes, self._points = map(columns.place_column, (BOX_TITLE, POINT_TITLE))
        self._extent = functools.cache(_extent_if_readable)
        for title, alike in LOOK_ALIKES.items():
            found = [k for k, own in enumerate(columns.titles) if own in alike]
            if found and title not in columns.titles:
                name = columns.name(found[0])
                log.warning(
                    "The column %s is not read. A column called %s would be, as %s.",
                    name,
                    title,
                    FORMS[title],
                )

    def with_box(self, file: str, line: Line) -> str:
        """The name of the image that a line means in this file."""
        if self._boxes is None:
            return file
        with _naming(line):
            box = parse_box(line.cells[self._boxes])
            if box:
                box.check_inside(*(self._extent(file) or Box(0, 0, box.right, box.bottom)).size)
        return name_of(file, box)

    def points(self, name: str, line: Line) -> tuple[Point, ...]:
        if self._points is None:
            return ()
        with _naming(line):
            points, box = parse_points(line.cells[self._points]), file_and_box(name)[1]
            for point in points:
                if (extent := self._extent(name)) and not extent.contains(*point):
                    whole = f"box {box}" if box else f"image of {extent.right} x {extent.bottom}"
                    raise InputError(f"the point {point} lies outside its {whole}")
        return points


def _extent_if_readable(name: str) -> Box | None:
    """Any other file is named and skipped when the images are read."""
    with contextlib.suppress(InputError):
        return extent_of(name)
    return None


@contextlib.contextmanager
def _naming(line: Line) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{line.place}: {error}.") from None

"""The table of images that every input is read into, with a row for each image."""

import functools
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from guess_solo.config.bands import Bands
from guess_solo.data.archives import Stamp, stamp
from guess_solo.data.bands import read_raw
from guess_solo.data.boxes import Box, Point, file_and_box, file_of
from guess_solo.data.cropping import read_box, read_raw_box
from guess_solo.data.decoding import read_image, reading
from guess_solo.data.pictures import RGB, Picture
from guess_solo.data.raw import Raw
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.sheets import Line
from guess_solo.data.sources.split_names import HELD_OUT_NAMES, TRAIN
from guess_solo.errors import InputError


class Row(NamedTuple):
    """What is known of one image."""

    path: str
    """The absolute path of its file, with any box after it. Or else what messages call it."""
    label: str = ""
    """Its class, several as in `cat;dog`, or nothing."""
    split: str = ""
    """What a table's column of splits says. It is empty where there is no such column."""
    is_random: bool = False
    is_excluded: bool = False
    orbit: str = ""
    group: str = ""
    """Its site, patient, camera or batch."""
    is_confirmed: bool = False
    """Whether its label has been looked at again, and is no longer to be doubted."""
    points: tuple[Point, ...] = ()
    """Where its subject is, in pixels of its file."""
    is_canonical: bool = False
    line: Line | None = None
    """The line of the user's table that lists it."""
    listed_as: str = ""
    """The path as that line has it."""

    @property
    def is_held_out(self) -> bool:
        return self.split not in ("", TRAIN)

    @property
    def place(self) -> str:
        """Where a message sends the user to correct this row."""
        return self.line.place if self.line else f"The image {self.path}"


@dataclass(eq=False)
class Table(Source):
    rows: Sequence[Row]
    pictures: Source | None = None
    """The images, in the order of the rows. With None, they are the files that the rows name."""
    prefix: str = ""
    """The start of every path, which may change while the images stay the same."""
    class_folders: frozenset[str] = frozenset()
    """The folders whose names were taken for labels."""
    doubt: InputError | None = None
    """Why some labels could not be read. It is raised only where labels are used."""
    held_out: Sequence[Row] = ()
    """The rows that `for_training` has left out."""
    frame: Any = None
    """The DataFrame that the rows were read from."""

    def __post_init__(self) -> None:
        self.channels = self.pictures.channels if self.pictures else RGB
        self.classes = self.pictures.classes if self.pictures else None
        self._is_thread_safe = self.pictures is None or self.pictures._is_thread_safe

    @classmethod
    def of_files(cls, paths: Iterable[str]) -> Self:
        return cls([Row(path) for path in paths])

    @property
    def paths(self) -> list[str]:
        return [row.path for row in self.rows]

    @property
    def boxes(self) -> list[Box | None]:
        return [file_and_box(row.path)[1] for row in self.rows]

    @property
    def labels(self) -> list[str | None]:
        return [self.label(index) for index in range(len(self))]

    def where(self, is_kept: Callable[[Row], bool]) -> Self:
        """Some rows of a table of files."""
        rows = [row for row in self.rows if is_kept(row)]
        if len(rows) == len(self):
            return self
        assert self.pictures is None
        return replace(self, rows=rows)

    def for_training(self) -> Self:
        held_out = [row for row in self.rows if row.is_held_out]
        if not held_out:
            return self
        return replace(self.where(lambda row: not row.is_held_out), held_out=held_out)

    def for_scoring(self) -> Self:
        """The rows of the first held-out split that has labels, and those of no split."""
        labelled = {row.split for row in self.rows if row.label}
        scored = [name for name in HELD_OUT_NAMES if name in labelled][:1] or HELD_OUT_NAMES
        return self.where(lambda row: not row.split or row.split in scored)

    def __len__(self) -> int:
        return len(self.rows)

    def image(self, index: int) -> Any:
        return self.pictures.image(index) if self.pictures else self._read(index)

    def label(self, index: int) -> str | None:
        row = self.rows[index]
        return row.label if row.label and not row.is_excluded else None

    def is_random(self, index: int) -> bool:
        return self.rows[index].is_random

    def group(self, index: int) -> str:
        return self.rows[index].group

    def orbit(self, index: int) -> str | None:
        return self.rows[index].orbit or None

    def is_canonical(self, index: int) -> bool:
        return self.rows[index].is_canonical

    def name(self, index: int) -> str:
        return self.rows[index].path

    def checksum(self, index: int) -> int | None:
        if self.pictures:
            return self.pictures.checksum(index)
        file, box = file_and_box(self.name(index))
        try:
            if box:
                return zlib.crc32(str(box).encode(), _checksum_for_boxes(file, stamp(file)))
            return _checksum(file)
        except InputError:
            return None

    def _file(self, index: int) -> Path | None:
        return None if self.pictures else Path(file_of(self.name(index)))

    def _read(self, index: int, draft_side: int | None = None) -> Picture:
        if self.pictures:
            return self.pictures._read(index, draft_side)
        file, box = file_and_box(self.name(index))
        return read_box(file, box) if box else read_image(Path(file), draft_side)

    def _raw(self, index: int, bands: Bands | None = None) -> Raw:
        if self.pictures:
            return self.pictures._raw(index, bands)
        file, box = file_and_box(self.name(index))
        return read_raw_box(file, box, bands) if box else read_raw(Path(file), bands)


def _checksum(file: str) -> int:
    with reading(Path(file)) as stream:
        return zlib.crc32(stream.read())


@functools.lru_cache(maxsize=1)
def _checksum_for_boxes(file: str, _version: Stamp | None) -> int:
    return _checksum(file)


def grouped_by_folder(rows: Sequence[Row], level: int | None) -> list[Row]:
    """The rows with the folder `level` steps above each file as its group."""
    if not level:
        return list(rows)
    grouped = []
    for row in rows:
        folders = Path(row.path).parts[1:-1]
        if len(folders) < level:
            raise InputError(f"{row.path} has no folder at the group level {level}.")
        grouped.append(row._replace(group=folders[-level]))
    return grouped


def without_idle_splits(rows: list[Row]) -> list[Row]:
    """Splits count only if there are both training and held-out rows."""
    if len({row.is_held_out for row in rows}) > 1:
        return rows
    return [row._replace(split="") if row.split else row for row in rows]


def merge_rows(rows: Iterable[Row]) -> list[Row]:
    """One row for each path, in the order of first mention. Contradictions are refused."""
    merged: dict[str, Row] = {}
    for row in rows:
        first = merged.setdefault(row.path, row)
        if first is not row:
            merged[row.path] = _merged(first, row)
    return list(merged.values())


def _merged(first: Row, second: Row) -> Row:
    if first.label and second.label and first.label != second.label:
        raise InputError(f"{second.place}: {second.path} is both {first.label} and {second.label}.")
    for one, other in [(first.orbit, second.orbit), (first.group, second.group)]:
        if one and other and one != other:
            raise InputError(f"{second.place}: {second.path} is in both {one} and {other}.")
    is_second_leading = (second.label and not first.label) or not first.line
    leading = second if is_second_leading else first
    return leading._replace(
        label=first.label or second.label,
        split=first.split if first.is_held_out else second.split or first.split,
        is_random=first.is_random or second.is_random,
        is_excluded=first.is_excluded or second.is_excluded,
        orbit=first.orbit or second.orbit,
        group=first.group or second.group,
        is_confirmed=first.is_confirmed or second.is_confirmed,
        points=tuple(dict.fromkeys(first.points + second.points)),
        is_canonical=first.is_canonical or second.is_canonical,
    )

"""Some of a source's images, with their labels and orbits."""

import contextlib
import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from guess_solo.config.bands import Bands
from guess_solo.config.data import Data, FileChecks
from guess_solo.data.boxes import file_and_box
from guess_solo.data.checks import check_picture
from guess_solo.data.pictures import Picture
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.memory import Pixels
from guess_solo.data.table import Table
from guess_solo.errors import InputError

log = logging.getLogger(__name__)

UNLABELLED = -1
PER_IMAGE = ("rows", "labels", "orbits", "is_canonical", "warps")


def classes_in(source: Source) -> list[str]:
    if source.classes is not None:
        return list(map(str, source.classes))
    return sorted(set(_labels(source)) - {""})


def _labels(source: Source) -> list[str]:
    labels = map(source.label, range(len(source)))
    return ["" if label is None else str(label) for label in labels]


@dataclass(frozen=True)
class ImageSet:
    """The `rows` of a source. Their `labels` are indices into `classes`."""

    source: Source
    rows: np.ndarray
    labels: np.ndarray
    classes: list[str]
    centre: float | None = 1.0
    """The share of an image's shorter side that evaluation looks at. None for all of it."""
    draft_side: int | None = None
    """Files may be decoded smaller than they are, down to this side."""
    orbits: np.ndarray | None = None
    """The name of each image's orbit. With None, each image is one."""
    is_canonical: np.ndarray | None = None
    warps: np.ndarray | None = None
    """A transform to apply to each image as it is read: see `affine.random_warps`."""
    bands: Bands | None = None
    """How the source's raw values are scaled. With None, it holds ordinary pictures."""
    file_checks: FileChecks = "all"
    has_stand_ins: bool = False
    """Whether an image that cannot be read gives way to the next of its class."""

    @classmethod
    def of(cls, source: Source, classes: list[str] | None = None, has_orbits: bool = False) -> Self:
        classes, rows = classes_in(source) if classes is None else classes, range(len(source))
        index = {name: label for label, name in enumerate(classes)} | {"": UNLABELLED}
        try:
            labels = np.array([index[name] for name in _labels(source)], np.int64)
        except KeyError as error:
            raise InputError(f"The label {error} is not among the source's classes.") from None
        images = cls(source, np.arange(len(source)), labels, classes)
        if not has_orbits:
            return images
        if None in (orbits := [source.orbit(row) for row in rows]):
            name = source.name(orbits.index(None))
            raise InputError(f"data.orbits=files, but the image {name} is in no orbit.")
        is_canonical = np.array([source.is_canonical(row) for row in rows], bool)
        return replace(images, orbits=np.array(orbits), is_canonical=is_canonical)

    @classmethod
    def for_run(cls, table: Table, data: Data) -> Self:
        """A table's images, to be read as a run with these settings reads its files."""
        return replace(cls.of(table), bands=data.bands, file_checks=data.file_checks)

    def __len__(self) -> int:
        return len(self.rows)

    def picture(self, index: int) -> Picture:
        try:
            return self._picture(index)
        except InputError as error:
            if not self.has_stand_ins:
                raise
            fellows = np.flatnonzero(self.labels == self.labels[index])
            for other in np.roll(fellows, -fellows.searchsorted(index))[1:]:
                with contextlib.suppress(InputError):
                    picture = self._picture(other)
                    log.warning("%s The next image of its class stands in.", error)
                    return picture
            raise

    def _picture(self, index: int) -> Picture:
        source, row, bands = self.source, int(self.rows[index]), self.bands
        picture = source._scaled(row, bands) if bands else source._read(row, self.draft_side)
        if isinstance(picture, Image.Image) and not isinstance(source, Pixels):
            check_picture(source, row, picture, self.file_checks)
        return picture if self.warps is None else _warp(picture, self.warps[index])

    def names(self) -> list[str]:
        return [self.source.name(row) for row in self.rows.tolist()]

    def groups(self) -> np.ndarray:
        return np.array([self.source.group(row) for row in self.rows.tolist()], str)

    def are_checks(self) -> np.ndarray:
        """Whether each image was drawn at random, and has a label."""
        is_random = np.array([self.source.is_random(row) for row in self.rows.tolist()], bool)
        return is_random & (self.labels != UNLABELLED)

    @property
    def has_files(self) -> bool:
        """Whether each image is the file that its name gives, as it is."""
        return bool(self.table and self.table.pictures is None and self.warps is None)

    @property
    def has_boxes(self) -> bool:
        return any(file_and_box(name)[1] for name in self.names())

    @property
    def table(self) -> Table | None:
        """The source, unless it is a published data set or has been decoded."""
        return self.source if isinstance(self.source, Table) else None

    @property
    def pixels(self) -> np.ndarray | None:
        """If the images are in memory as they are to be seen: the array that `rows` index."""
        is_ready = isinstance(self.source, Pixels) and self.warps is None
        return self.source.pixels if is_ready else None  # type: ignore[attr-defined]

    def decoded(self, pixels: np.ndarray) -> Self:
        """A copy that reads from `pixels`, with a row for each image, in place of its source."""
        source = Pixels(pixels, self.names())
        return replace(self, source=source, rows=np.arange(len(self)), warps=None, bands=None)

    def class_counts(self) -> dict[str, int]:
        counts = np.bincount(self.labels[self.labels != UNLABELLED], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def orbit_numbers(self) -> np.ndarray:
        """Each image's orbit, counted from 0 without gaps."""
        if self.orbits is None:
            return np.arange(len(self))
        return np.unique(self.orbits, return_inverse=True)[1]

    def count_orbits(self) -> int:
        return len(np.bincount(self.orbit_numbers()))

    def canonical_rows(self) -> np.ndarray:
        """The row of each image's canonical one. In an orbit that has none, the first stands in."""
        orbits = self.orbit_numbers()
        rows = np.unique(orbits, return_index=True)[1]
        if self.is_canonical is not None:
            rows[orbits[self.is_canonical]] = np.flatnonzero(self.is_canonical)
        return rows[orbits]

    def select(self, rows: np.ndarray | slice) -> Self:
        columns = {name: getattr(self, name) for name in PER_IMAGE}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})

    def joined(self, other: Self) -> Self:
        """These images and then `other` ones of the same source."""
        assert other.source is self.source
        names = [name for name in PER_IMAGE if getattr(self, name) is not None]
        return replace(self, **{k: np.r_[getattr(self, k), getattr(other, k)] for k in names})

    def labelled(self) -> Self:
        return self.select(self.labels != UNLABELLED)

    def unlabelled(self) -> Self:
        return replace(self, labels=np.full(len(self), UNLABELLED), classes=[])

    def sample(self, fraction: float) -> Self:
        """A random share of each class's orbits, which is the same on every call."""
        return self.select(self.share_of_each_class(fraction, spare=0))

    def some_orbits(self, count: int) -> Self:
        """`count` random orbits, the same on every call.

        A larger count includes a smaller one's.
        """
        chosen = np.random.default_rng(0).permutation(self.count_orbits())[:count]
        return self.select(np.isin(self.orbit_numbers(), chosen))

    def split(self, fraction: float) -> tuple[Self, Self]:
        """The images to keep and a `sample` of the labelled ones. Each class keeps an orbit."""
        is_cut = self.share_of_each_class(fraction, spare=1) & (self.labels != UNLABELLED)
        return self.select(~is_cut), self.select(is_cut)

    def share_of_each_class(self, fraction: float, spare: int, seed: int = 0) -> np.ndarray:
        """Whether each image is in a random share of its class's orbits that leaves `spare`."""
        rng, orbits = np.random.default_rng(seed), self.orbit_numbers()
        is_chosen = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = rng.permutation(np.unique(orbits[self.labels == label]))
            count = min(max(1, round(fraction * len(members))), len(members) - spare)
            is_chosen[members[:count]] = True
        return is_chosen[orbits]


def _warp(image: Picture, warp: np.ndarray) -> Picture:
    if isinstance(image, np.ndarray):
        bands = map(Image.fromarray, np.moveaxis(image, 2, 0))
        return np.stack([np.asarray(_warp(band, warp)) for band in bands], axis=2)
    centre, matrix = np.array(image.size) / 2, warp[:, :2]
    offset = centre - matrix @ centre + warp[:, 2] * min(image.size)
    values = np.column_stack([matrix, offset]).ravel().tolist()
    return image.transform(image.size, Image.Transform.AFFINE, values, Image.Resampling.BILINEAR)

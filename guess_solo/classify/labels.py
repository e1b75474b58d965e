"""The labels that a classifier was fitted on, as they were at that time."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.relocating import Relocation
from guess_solo.config.data import Data
from guess_solo.config.section import Role
from guess_solo.data.archives import stamp
from guess_solo.data.boxes import parse_points, points_cell
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.trees import is_table, is_there
from guess_solo.data.splits import named_splits
from guess_solo.data.table import Row, Table
from guess_solo.errors import InputError, Question
from guess_solo.features.encoder import Encoder, Features, SavedFeatures
from guess_solo.runs.files import checksum

IN_MEMORY = "<python>/"
"""Stands before the name of a labelled image that is no file."""
STORED_FIELDS = (
    "path",
    "label",
    "split",
    "is_random",
    "is_excluded",
    "orbit",
    "group",
    "is_confirmed",
)
PLACES = ("train_path", "val_path", "image_root")


@dataclass(frozen=True)
class Labels:
    """A snapshot of labelled images, with their features. A published data set has only `data`."""

    data: Data
    """The tables and folders that they came from, and how those were read."""
    rows: list[Row] = field(default_factory=list)
    """The labelled and the excluded images, of which `data.val_fraction` gives some the split
    `val`. Those that a column of splits holds out are here without their labels."""
    checksums: dict[str, str] = field(default_factory=dict)
    """Of each place that is a table."""
    features: SavedFeatures = field(default_factory=SavedFeatures)

    @classmethod
    def of(cls, data: Data, images: ImageSet) -> Self:
        """The snapshot of `data`, whose training split is `images`."""
        if not images.table or data.is_published:
            return cls(data)
        held_out = set(images.split(data.val_fraction)[1].rows) if data.val_fraction else set()
        rows = []
        for index, path in zip(images.rows.tolist(), paths_of(images), strict=True):
            row = images.table.rows[index]
            if row.label or row.is_excluded:
                split = "val" if index in held_out else ""
                marks = row.is_random, row.is_excluded, row.orbit, row.group, row.is_confirmed
                rows.append(Row(path, row.label, split, *marks, points=row.points))
        for row in images.table.held_out:
            rows.append(Row(row.path, split=row.split, is_excluded=row.is_excluded))
        tables = [place for place in data.train_places if is_table(place)]
        return cls(data, rows, {str(table): checksum(table) for table in tables})

    @classmethod
    def from_dict(cls, stored: dict[str, Any], run: Path) -> Self:
        """The stored labels of a run that now lies at `run`."""
        now = Relocation(stored, run)
        places: dict[str, Any] = {}
        for key in PLACES:
            if isinstance(value := stored["data"].get(key), list):
                places[key] = [now.place(path) for path in value]
            elif value:
                places[key] = now.place(value)
        points = stored.get("points", {})
        digests = [bytes.fromhex(digest) for digest in stored["digests"]]
        return cls(
            data=Data.parse(stored["data"] | places),
            rows=[
                Row(now.image(path), *others)._replace(points=parse_points(points.get(path, "")))
                for path, *others in stored["rows"]
            ],
            checksums={now.place(table): value for table, value in stored["checksums"].items()},
            features=SavedFeatures(
                rows={now.image(path): row for path, row in stored["embedded"].items()},
                digests=digests,
                parts={
                    part: _by_digest(digests, *tensors)
                    for part, tensors in stored["features"].items()
                },
            ),
        )

    def to_dict(self, run: Path) -> dict[str, Any]:
        return {
            "data": self.data.values_of(Role.SOURCE),
            "home": str(run.resolve()),
            "rows": [[getattr(row, name) for name in STORED_FIELDS] for row in self.rows],
            "points": {row.path: points_cell(row.points) for row in self.rows if row.points},
            "checksums": self.checksums,
            "embedded": dict(self.features.rows),
            "digests": [digest.hex() for digest in self.features.digests],
            "features": {
                part: _as_tensors(self.features.digests, values)
                for part, values in self.features.parts.items()
                if values
            },
        }

    def with_features(self, encoder: Encoder, features: Features) -> Self:
        if self.data.is_published:
            return self
        return replace(self, features=encoder.saved(features, paths_of(features.images)))

    def with_more_features(self, *more: SavedFeatures) -> Self:
        """A copy that also keeps these features of the same images."""
        parts = dict(self.features.parts)
        for saved in more:
            parts |= saved.parts
        return replace(self, features=self.features._replace(parts=parts))

    def without_features_of(self, other: Self) -> Self:
        """A copy with only those features that `other` lacks."""
        parts = {}
        for part, values in self.features.parts.items():
            shared = other.features.parts.get(part, {})
            parts[part] = {digest: row for digest, row in values.items() if digest not in shared}
        return replace(self, features=self.features._replace(parts=parts))

    def table(self) -> Table:
        """The labelled images that could be read. Embed them with `features`."""
        return Table([row for row in self._labelled if row.path in self.features.rows])

    def content(self) -> Counter[tuple[bytes, str]]:
        """What a fit depends on: the digest and the label of each image that is learnt from."""
        learnt = self.table().for_training().rows
        return Counter((self._digest(row), row.label) for row in learnt)

    def excluded(self) -> list[str]:
        return [row.path for row in self.rows if row.is_excluded]

    def held_out(self) -> list[str]:
        """The images that a table's column of splits held out."""
        return [row.path for row in self.rows if row.is_held_out and not row.label]

    def edited_place(self) -> Path | None:
        """A table or a folder that is still there, and no longer says what it did."""
        for table, before in self.checksums.items():
            place = Path(table)
            if is_there(place) and not (is_table(place) and checksum(place) == before):
                return place
        return self._edited_folder

    @cached_property
    def _edited_folder(self) -> Path | None:
        """Listing a folder takes long, so a program that keeps predicting does it only once."""
        places = [] if self.data.is_published else self.data.train_places
        folders = [place for place in places if str(place) not in self.checksums]
        if folders and all(map(is_there, places)):
            with contextlib.suppress(InputError):
                if Labels.of(self.data, training_images(self.data))._marks != self._marks:
                    return folders[0]
        return None

    def check_no_namesakes(self, earlier: Self) -> None:
        """Ask if an unchanged table now leads to other pictures, in another folder."""
        if not self.checksums or self.checksums != earlier.checksums or self.data.image_root:
            return
        known = set(earlier.features.digests)
        moved = [row for row in self.table().rows if row.path not in earlier.features.rows]
        others = [row.path for row in moved if self._digest(row) not in known]
        if others and known and set(earlier.features.rows).isdisjoint(self.features.rows):
            raise Question(
                f"{self.data.place} now leads to other pictures than at the last fit, such as "
                f"{others[0]}. Bring back those in {Path(min(earlier.features.rows)).parent}, or "
                "name the folder that holds its images.",
                "image_root",
                ["FOLDER"],
            )

    def are_still_there(self) -> bool:
        """Whether reading `data` again would give these labels, and just their images."""
        if self.data.dataset != "custom" or not all(map(is_there, self.data.train_places)):
            return False
        paths = [row.path for row in self._labelled]
        has_files = all(path in self.features.rows and stamp(path) for path in paths)
        return has_files and not self.edited_place()

    @property
    def _marks(self) -> set[tuple[Any, ...]]:
        labels = {(row.path, row.label, row.is_random, row.points) for row in self._labelled}
        return labels | {(path,) for path in self.excluded()}

    @property
    def _labelled(self) -> list[Row]:
        return [row for row in self.rows if row.label and not row.is_excluded]

    def _digest(self, row: Row) -> bytes:
        return self.features.digests[self.features.rows[row.path]]


def _as_tensors(digests: Sequence[bytes], values: Mapping[bytes, bytes]) -> list[Tensor]:
    """The rows of those `digests` that have a value, and a row of bytes for each."""
    rows = [row for row, digest in enumerate(digests) if digest in values]
    content = np.frombuffer(bytearray().join(values[digests[row]] for row in rows), np.uint8)
    return [torch.tensor(rows), torch.from_numpy(content).view(len(rows), -1)]


def _by_digest(digests: Sequence[bytes], rows: Tensor, content: Tensor) -> dict[bytes, bytes]:
    pairs = zip(rows.tolist(), content.numpy(), strict=True)
    return {digests[row]: values.tobytes() for row, values in pairs}


def training_images(data: Data) -> ImageSet:
    return named_splits(data.model_copy(update={"val_path": None}))[0]


def paths_of(images: ImageSet) -> list[str]:
    return images.names() if images.has_files else [IN_MEMORY + name for name in images.names()]

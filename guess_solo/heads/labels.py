"""A run's copy of its labels, and how it follows the tables and folders that they came from."""

import contextlib
import hashlib
import logging
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from guess_solo.config.data import Data
from guess_solo.config.section import Role
from guess_solo.data.archives import stamp
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.files import Files, files_at
from guess_solo.data.sources.trees import is_there, is_tree
from guess_solo.data.splits import load_splits
from guess_solo.errors import InputError
from guess_solo.features.digests import file_digests
from guess_solo.features.encoder import Features, SavedFeatures
from guess_solo.features.store import Store
from guess_solo.runs.moving import Move

log = logging.getLogger(__name__)

IN_MEMORY = "<python>/"
"""Stands before the name of a labelled image that was no file."""


class Label(NamedTuple):
    name: str
    table: str = ""
    """The one that gave it, or nothing if a folder did."""


@dataclass(frozen=True)
class Labels:
    """Labelled images by path, with their features. Of a published data set, only its `data`."""

    data: Data
    """Where they came from."""
    home: Path
    """Where the run was when they were last found there."""
    entries: dict[str, Label] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)
    """Each table's checksum."""
    features: SavedFeatures = field(default_factory=SavedFeatures)
    is_followed: bool = True
    """Whether a change to `data` changes them."""
    is_from_copy: bool = False
    """Whether some were no longer to be found there when it was last read."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        rows = {path: row for row, path in enumerate(stored["embedded"])}
        digests = list(map(bytes.fromhex, stored["digests"]))
        return cls(
            Data.parse(stored["data"]),
            Path(stored["home"]),
            {path: Label(*label) for path, label in stored["entries"].items()},
            stored["tables"],
            SavedFeatures(rows, digests, stored["features"]),
            stored["is_followed"],
        )

    def to_dict(self) -> dict[str, Any]:
        names = {row: path for path, row in self.features.rows.items()}
        return {
            "data": self.data.values_of(Role.SOURCE),
            "home": str(self.home),
            "entries": {path: list(label) for path, label in self.entries.items()},
            "tables": self.tables,
            "embedded": [names[row] for row in range(len(names))],
            "digests": [digest.hex() for digest in self.features.digests],
            "features": dict(self.features.parts),
            "is_followed": self.is_followed,
        }

    def content(self) -> Counter[tuple[bytes, str]]:
        """What a fit depends on: each embedded image's digest and class."""
        rows, digests, _ = self.features
        return Counter(
            (digests[rows[path]], label.name)
            for path, label in self.entries.items()
            if path in rows
        )

    def files(self) -> Files:
        return Files(list(self.entries), [label.name for label in self.entries.values()])

    def with_features(self, features: Features) -> Self:
        """With these in place of its own. Those of other networks stay, where the images do."""
        if self.data.is_published:
            return self
        before = {digest: row for row, digest in enumerate(self.features.digests)}
        places = torch.tensor([before.get(digest, -1) for digest in features.digests])
        others = {
            part: values[places].masked_fill(places[:, None] < 0, torch.nan)
            for part, values in self.features.parts.items()
            if part not in features.parts and (places >= 0).any()
        }
        rows = {path: row for row, path in enumerate(_paths(features.images))}
        return replace(
            self, features=SavedFeatures(rows, features.digests, others | features.parts)
        )

    def moved_with(self, run: Path, store: Store) -> Self:
        """At the places that have been moved or copied along with the run, if they have."""
        move, places = Move.between(self.home, run.resolve()), self.data.train_places
        found = [new for old in places if is_there(new := Path(move.of(str(old)))) and new != old]
        if not self.is_followed or not found:
            return self
        paths = self.data.model_dump(include={"train_path", "val_path"})
        rows = self.features.rows  # A table of absolute paths still has the old ones.
        moved = replace(
            self,
            data=self.data.model_copy(update=move.of_all(paths)),
            home=run.resolve(),
            entries={
                move.of(path): label._replace(table=move.of(label.table))
                for path, label in self.entries.items()
            },
            tables={move.of(table): checksum for table, checksum in self.tables.items()},
            features=self.features._replace(rows={**rows, **{move.of(p): rows[p] for p in rows}}),
        )
        return moved if any(moved._is_source(place, store) for place in found) else self

    def _is_source(self, place: Path, store: Store) -> bool:
        """Whether `place` gave these labels. Another project's table may have the same name."""
        if _checksum(place) == self.tables.get(str(place)):
            return True
        try:
            files = _listed(place, self.data)
        except InputError as error:
            log.warning("%s is not taken for the run's labels. %s", place, error)
            return False
        digests, known = file_digests(files.paths, store), set(self.features.digests)
        return any(
            digest in known if digest else path in self.features.rows
            for path, (digest, _) in zip(files.paths, digests, strict=True)
        )

    def named(self, data: Data, run: Path, store: Store) -> tuple[Self, ImageSet]:
        """The labels of `data` in place of these, and their images."""
        images = load_splits(data.model_copy(update={"val_path": None}))[0]
        new = replace(self, data=data, home=run.resolve(), is_followed=data.dataset == "custom")
        if data.is_published:
            return replace(new, entries={}, tables={}, features=SavedFeatures()), images

        def was_emptied(path: str, label: Label) -> bool:
            """Its class's folder is still there. So files are gone, and no label was withdrawn."""
            folders = (place / label.name for place in data.train_places)
            return any(Path(path).is_relative_to(f) and f.is_dir() for f in folders)

        lost = {p: k for p, k in self._of_lost_classes(images).items() if was_emptied(p, k)}
        return new._joined(images, data.train_places, lost, store)

    def refreshed(self, settings: Data, run: Path, store: Store) -> tuple[Self, ImageSet]:
        """The labels as their tables and folders now have them, and their images.

        Where a table, a folder or all files of a class are gone, the labels stay.
        """
        data = settings.pointing_at(self.data).model_copy(update={"val_path": None})
        places = list(filter(self.can_be_read, data.train_places)) if self.is_followed else []
        gone = [place for place in data.train_places if place not in places]
        for place in gone if self.is_followed else ():
            log.info("%s is gone, so the run's copy of its labels is used.", place)
        if places:
            data.train_path = list(map(str, places))
            images = load_splits(data)[0]
        else:
            images = ImageSet.of(Files([]))
        images = replace(images, bands=data.bands, file_checks=data.file_checks)

        def has_no_source(path: str, label: Label) -> bool:
            if label.table or not places:
                return Path(label.table) not in places
            return any(map(Path(path).is_relative_to, gone))

        kept = {path: k for path, k in self.entries.items() if has_no_source(path, k)}
        new = self if gone or not places else replace(self, home=run.resolve())
        return new._joined(images, places, self._of_lost_classes(images) | kept, store)

    def can_be_read(self, place: Path) -> bool:
        """False if it, or its images, are gone. An edited table is read, to show its faults."""
        if not is_there(place):
            return False
        if is_tree(place) or _checksum(place) == self.tables.get(str(place)):
            with contextlib.suppress(InputError):
                return bool(_listed(place, self.data))
            return False
        return True

    def _of_lost_classes(self, images: ImageSet) -> dict[str, Label]:
        """The labels from folders whose class has no image left among `images`."""
        left = set(images.classes)
        return {p: k for p, k in self.entries.items() if not k.table and k.name not in left}

    def _joined(
        self, images: ImageSet, places: list[Path], kept: dict[str, Label], store: Store
    ) -> tuple[Self, ImageSet]:
        """With the labels of `images`, which were read from `places`, and those that are `kept`."""
        tables = [place for place in places if not is_tree(place)]
        origins = {
            path: str(table)
            for table in (reversed(tables) if len(places) > 1 else ())
            for path in ImageSet.of(_listed(table, self.data)).labelled().names()
        }
        usual = str(tables[0]) if tables and len(places) == 1 else ""
        labelled = images.labelled()
        entries = {
            path: Label(images.classes[label], origins.get(path, usual))
            for path, label in zip(_paths(labelled), labelled.labels, strict=True)
        }
        if kept := self._not_among(images if not tables else labelled, kept, store):
            for name in sorted({k.name for k in kept.values() if not k.table}) if places else ():
                log.info("The images of the class %s are gone, and its labels are kept.", name)
            entries = dict(sorted((kept | entries).items())) if entries else kept
            merged = ImageSet.of(replace(self, entries=entries).files())
            images = replace(merged, bands=images.bands, file_checks=images.file_checks)
        named = set(map(str, self.data.train_places))
        checksums = {table: value for table, value in self.tables.items() if table in named}
        checksums |= {str(table): _checksum(table) for table in tables}
        features = self.features._replace(rows={**self.features.rows, **self._renamed(entries)})
        new = replace(self, entries=entries, tables=checksums, features=features)
        return replace(new, is_from_copy=bool(kept)), images

    def _not_among(
        self, images: ImageSet, kept: dict[str, Label], store: Store
    ) -> dict[str, Label]:
        """Of `kept`, those whose image is not one of `images`, under any name."""
        paths, (rows, digests, _) = images.names() if kept else [], self.features
        found = {digest for digest, _ in file_digests(paths, store)} | set(paths)
        return {
            path: label
            for path, label in kept.items()
            if path not in found and (path not in rows or digests[rows[path]] not in found)
        }

    def _renamed(self, entries: dict[str, Label]) -> dict[str, int]:
        """Saved rows for a table's ids, which no longer lead to a path once the files are gone."""
        rows = self.features.rows
        dropped = [path for path in self.entries if path in rows and path not in entries]
        counts = Counter(Path(path).stem for path in dropped)
        unique = {Path(path).stem: path for path in dropped if counts[Path(path).stem] == 1}
        return {
            path: rows[earlier]
            for path in (entries.keys() - rows.keys() if unique else ())
            if (earlier := unique.get(os.path.basename(path))) and not stamp(Path(earlier))  # noqa: PTH119
        }

    def without_known_gaps(self, images: ImageSet, earlier: Self) -> ImageSet:
        """Without the files that were already missing for `earlier`, and were named then."""
        gaps = earlier.entries.keys() - self.features.rows.keys()
        is_gap = [path in gaps and not stamp(Path(path)) for path in images.names()]
        return images.select(~np.array(is_gap, bool))


def _paths(images: ImageSet) -> list[str]:
    return images.names() if images.has_files else [IN_MEMORY + name for name in images.names()]


def _listed(place: Path, data: Data) -> Files:
    return files_at([place], data.orbits == "files", data.literal)


def _checksum(place: Path) -> str:
    """Of a table, and nothing for a folder or an archive."""
    return (
        ""
        if is_tree(place) or not place.is_file()
        else hashlib.sha256(place.read_bytes()).hexdigest()
    )

"""A run's copy of its labels, and how it follows the tables and folders that they came from."""

import contextlib
import itertools
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from guess_solo.config.data import Data
from guess_solo.config.section import Role
from guess_solo.data.archives import stamp
from guess_solo.data.image_set import ImageSet
from guess_solo.data.labels import Label, files_in, paths_of, read_labels
from guess_solo.data.sources.files import Files
from guess_solo.data.sources.layouts import with_splits
from guess_solo.data.sources.trees import is_table, is_there, is_tree
from guess_solo.data.splits import load_splits
from guess_solo.errors import InputError
from guess_solo.features.digests import file_digests
from guess_solo.features.encoder import Features, SavedFeatures
from guess_solo.features.store import Store
from guess_solo.runs.files import checksum
from guess_solo.runs.moving import COMPARED, Move

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """Labelled images by path, with their features. A published data set has only `data`."""

    data: Data
    """The tables and folders that the labels came from."""
    home: Path
    """Where the run lay when the labels were last read."""
    entries: dict[str, Label] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)
    """The checksum of each place that is a table."""
    features: SavedFeatures = field(default_factory=SavedFeatures)
    is_followed: bool = True
    """Whether an edit of those tables or folders changes these labels."""
    is_from_copy: bool = False
    """Whether some were no longer to be found in `data` when it was last read."""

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
        """What a fit depends on: the digest and the class of each image that is learnt from."""
        rows, digests, _ = self.features
        learnt = (path for path in rows.keys() & self.entries if not self.entries[path].is_held_out)
        return Counter((digests[rows[path]], self.entries[path].name) for path in learnt)

    def checks(self) -> set[bytes]:
        """The digests of the images that were drawn at random."""
        rows, digests, _ = self.features
        return {digests[rows[p]] for p in rows.keys() & self.entries if self.entries[p].is_check}

    def files(self, is_held_out: bool | None = None) -> Files:
        """The labelled files. By default both those that are held out and the others."""
        paths = [p for p, label in self.entries.items() if is_held_out in (None, label.is_held_out)]
        checks = (path for path in paths if self.entries[path].is_check)
        return Files(paths, [self.entries[path].name for path in paths], checks=checks)

    def are_learnt(self, images: ImageSet) -> np.ndarray:
        """For each of these labelled images, whether it is not held out."""
        held_out = set(self.files(is_held_out=True).paths)
        return np.array([path not in held_out for path in paths_of(images)])

    def with_features(self, features: Features) -> Self:
        """A copy with these features. Other networks' are kept for the images that remain."""
        if self.data.is_published:
            return self
        before = {digest: row for row, digest in enumerate(self.features.digests)}
        places = torch.tensor([before.get(digest, -1) for digest in features.digests])
        parts = {
            part: values[places].masked_fill(places[:, None] < 0, torch.nan)
            for part, values in self.features.parts.items()
            if part not in features.parts and (places >= 0).any()
        }
        rows = {path: row for row, path in enumerate(paths_of(features.images))}
        return replace(self, features=SavedFeatures(rows, features.digests, parts | features.parts))

    def at(self, run: Path, store: Store) -> Self:
        """These labels for a run that now lies at `run`, which may have taken them along."""
        if not self.is_followed or (run := run.resolve()) == self.home:
            return self
        # The second is for a run that has been renamed as well.
        moves = Move.between(self.home, run), Move.between(self.home.parent, run.parent)
        candidates = (self._moved(move, run) for move in moves if move.old != move.new)
        labels = next((moved for moved in candidates if moved._is_found(self, store)), self)
        left_behind = {*labels.data.train_places} & {*self.data.train_places}
        for place in filter(is_there, left_behind if self.features.digests else ()):
            if not self._is_source(place, store):
                log.warning("%s no longer holds the run's labels, so its copy is used.", place)
                return replace(labels, is_followed=False)
        return labels

    def _moved(self, move: Move, run: Path) -> Self:
        is_copy = self.home.exists()

        def went_along(old: Path, new: Path) -> bool:
            """A copy of a project must not depend on the original. A moved one may leave files."""
            return is_copy or is_there(new) or not (is_there(old) or stamp(old))

        def place(path: str) -> str:
            return move.follow(path, went_along)

        places = self.data.model_dump(include={"train_path", "val_path"})
        paths = {path: place(path) for path in {*self.entries, *self.features.rows}}
        rows = {paths[path]: row for path, row in self.features.rows.items()}
        origins = {label.place: place(label.place) for label in set(self.entries.values())}
        return replace(
            self,
            data=self.data.model_copy(update=move.follow(places, went_along)),
            home=run,
            entries={paths[p]: k._replace(place=origins[k.place]) for p, k in self.entries.items()},
            tables={place(table): value for table, value in self.tables.items()},
            # A table of absolute paths still has the old ones.
            features=self.features._replace(rows={**self.features.rows, **rows}),
        )

    def _is_found(self, before: Self, store: Store) -> bool:
        """Whether the tables, folders or images whose paths differ from `before` are really there.

        Another project may have files of the same names.
        """
        places = set(self.data.train_places) - set(before.data.train_places)
        if there := list(filter(is_there, places)):
            return any(self._is_source(place, store) for place in there)
        moved = (path for path in self.entries if path not in before.entries and stamp(Path(path)))
        found = file_digests(list(itertools.islice(moved, COMPARED)), store)
        return not {digest for digest, _ in found}.isdisjoint(self.features.digests)

    def _is_source(self, place: Path, store: Store) -> bool:
        """Whether `place` is a table as it was, or names an image that is labelled here."""
        if self._is_unchanged(place):
            return True
        try:
            paths = files_in(place, self.data).paths
        except InputError as error:
            log.warning("%s is not taken for the run's labels. %s", place, error)
            return False
        known = set(self.features.digests)
        return any(
            digest in known if digest else path in self.features.rows
            for path, (digest, _) in zip(paths, file_digests(paths, store), strict=True)
        )

    def _is_unchanged(self, table: Path) -> bool:
        return str(table) in self.tables and _checksums([table]).items() <= self.tables.items()

    def can_be_read(self, place: Path) -> bool:
        """Whether a place and its images are still there. An edited table always counts."""
        if is_there(place) and (is_tree(place) or self._is_unchanged(place)):
            with contextlib.suppress(InputError):
                return bool(files_in(place, self.data))
            return False
        return is_there(place)

    def named(self, data: Data, run: Path, store: Store) -> tuple[Self, ImageSet]:
        """The labels of `data` in place of these, and their images."""
        if data.is_published:
            images = load_splits(data.model_copy(update={"val_path": None}))[0]
            return type(self)(data, run.resolve(), is_followed=False), images
        entries, images = read_labels(data)
        # While a class's folder is there, its files are gone and no label has been withdrawn.
        kept = {
            path: label
            for path, label in self._of_lost_classes(images).items()
            if Path(label.place) in data.train_places and _has_its_folder(path, label)
        }
        new = replace(self, data=data, home=run.resolve(), is_followed=data.dataset == "custom")
        return replace(new, tables={})._joined(entries, kept, images, store)

    def refreshed(self, settings: Data, run: Path, store: Store) -> tuple[Self, ImageSet]:
        """The labels as their tables and folders now have them, and their images.

        Where a table, a folder or all files of a class are gone, the labels stay.
        """
        data = settings.pointing_at(self.data).model_copy(update={"val_fraction": None})
        places = list(filter(self.can_be_read, data.train_places)) if self.is_followed else []
        if not places:
            images = replace(ImageSet.of(Files([])), bands=data.bands, file_checks=data.file_checks)
            return self._joined({}, self.entries, images, store)

        new, gone = self, {str(place) for place in data.train_places if place not in places}
        data.train_path = list(map(str, places))
        entries, images = read_labels(data)
        if not {*images.classes} <= {label.name for label in self.entries.values()}:
            data = with_splits(data)  # The new folders may be train/ and test/.
            if data.train_places != places:
                entries, images = read_labels(data)
        if not gone:
            source = self.data.model_copy(update=data.model_dump(include={"val_path"}))
            source.train_path = (
                source.train_path if data.train_places == places else data.train_path
            )
            new = replace(self, data=source, home=run.resolve())
        for path in entries.keys() & set(self.files(is_held_out=True).paths):
            entries[path] = entries[path]._replace(is_held_out=True)
        kept = {path: label for path, label in self.entries.items() if label.place in gone}
        return new._joined(entries, self._of_lost_classes(images) | kept, images, store)

    def _of_lost_classes(self, images: ImageSet) -> dict[str, Label]:
        """The labels from folders whose class has no image left among `images`."""
        left = set(images.classes)
        trees = {k.place for k in set(self.entries.values()) if k.place and is_tree(Path(k.place))}
        return {p: k for p, k in self.entries.items() if k.place in trees and k.name not in left}

    def _joined(
        self, entries: dict[str, Label], kept: dict[str, Label], images: ImageSet, store: Store
    ) -> tuple[Self, ImageSet]:
        """A copy with `entries` and any `kept` labels that they lack, and all those images."""
        rows, digests, _ = self.features
        if kept and entries:
            paths = images.names() if images.source._has_folder_labels else list(entries)
            found = {digest for digest, _ in file_digests(paths, store)}
            kept = {
                path: label
                for path, label in kept.items()
                if path not in entries and (path not in rows or digests[rows[path]] not in found)
            }
            entries = dict(sorted((kept | entries).items())) if kept else entries
        new = replace(
            self,
            entries=entries or kept,
            tables=self.tables | _checksums(self.data.train_places if entries else []),
            features=self.features._replace(rows={**rows, **self._rows_by_ending(entries)}),
            is_from_copy=bool(kept),
        )
        if not kept:
            return new, images
        for place, count in Counter(k.place for k in kept.values() if self.is_followed).items():
            log.info("%d labels are gone from %s, so the run's copy is used.", count, place)
        return new, replace(
            ImageSet.of(new.files()), bands=images.bands, file_checks=images.file_checks
        )

    def _rows_by_ending(self, entries: dict[str, Label]) -> dict[str, int]:
        """Saved rows for a table's ids or inexact paths, which lead nowhere once files are gone."""

        def endings(path: Path) -> tuple[str, ...]:
            return f"{path.parent.name}/{path.name}", path.name

        rows, found = self.features.rows, defaultdict(set)
        for path in (path for path in self.entries if path in rows and path not in entries):
            for ending in (*endings(Path(path)), Path(path).stem):
                found[ending].add(path)
        unique = {end: paths.pop() for end, paths in found.items() if len(paths) == 1}
        return {
            path: rows[earlier]
            for path in (entries.keys() - rows.keys() if unique else ())
            if (earlier := next(filter(None, map(unique.get, endings(Path(path)))), None))
            and not stamp(Path(earlier))
        }

    def without_known_gaps(self, images: ImageSet, earlier: Self) -> ImageSet:
        """The images without those that `earlier` already found missing, and warned of."""
        gaps = earlier.entries.keys() - self.features.rows.keys()
        is_gap = [path in gaps and not stamp(Path(path)) for path in images.names()]
        return images.select(~np.array(is_gap, bool))


def _has_its_folder(path: str, label: Label) -> bool:
    inside = (folder for folder in Path(path).parents if folder.parent.is_relative_to(label.place))
    return any(folder.name == label.name and folder.is_dir() for folder in inside)


def _checksums(places: list[Path]) -> dict[str, str]:
    return {str(table): checksum(table) for table in filter(is_table, places)}

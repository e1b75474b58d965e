"""One session of labelling: everything that the page can ask for."""

import contextlib
import io
import itertools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from guess_solo.classify.app.grids import Grid, Grids, Section
from guess_solo.classify.app.labelling import Labelling
from guess_solo.classify.app.labels_file import Entry, LabelsFile
from guess_solo.classify.app.learner import Fit, Learner
from guess_solo.classify.heads.wording import USUAL_MAX_ERROR
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.maps import Maps
from guess_solo.classify.model import Model
from guess_solo.classify.review.collecting import collect
from guess_solo.classify.review.page import map_points
from guess_solo.config.data import TABLE_KEYS, table_overrides
from guess_solo.data.classes import classes_of, label_of
from guess_solo.data.finding import real_paths
from guess_solo.data.sources.given import Images
from guess_solo.errors import InputError
from guess_solo.features.neighbours import nearest
from guess_solo.reports.pictures import as_rgb

RESULTS = {"predictions": "predictions.csv", "onnx": "classifier.onnx"}


class Session:
    """Answers the page's requests, from any thread. Images are named by their numbers."""

    def __init__(self, loaded: LoadedRun, images: Images, file: LabelsFile) -> None:
        said = file.reading
        keys = table_overrides(**{key: getattr(said, key) for key in TABLE_KEYS})
        self.loaded = loaded.reading_with([*keys, f"data.literal={said.literal}"])
        labels = file.path if file.entries else None
        self.collection = collect(self.loaded, images, labels, is_for_labelling=True)
        if self.collection.is_held_out.all():
            raise InputError("All these images are held out, so none can be labelled.")
        paths = real_paths(self.collection.paths)
        self.labelling = Labelling(file, paths, loaded.run.path / "classes.json")
        if not said.group_level:
            file.new_groups = dict(zip(paths, self.collection.groups.tolist(), strict=False))
        excluded = [image for image, entry in self.labelling.entries().items() if entry.excluded]
        self.learner = Learner(self.loaded, self.collection, excluded)
        self._refused = dict[tuple[int, str], None]()
        self._lock, self._networks = threading.RLock(), threading.Lock()
        self._fit = self.labelling.version, self.learner.fit(self.labelling.entries())

    @contextlib.contextmanager
    def current(self) -> Iterator[Labelling]:
        """The labels as the file now has them, for one thread at a time."""
        with self._lock:
            self.labelling.refresh()
            yield self.labelling

    @property
    def fit(self) -> Fit:
        with self.current() as labelling:
            if self._fit[0] != labelling.version:
                self._fit = labelling.version, self.learner.fit(labelling.entries())
            return self._fit[1]

    @property
    def grids(self) -> Grids:
        return Grids(self.learner, self.fit)

    def state(self, version: int | None = None) -> dict[str, Any]:
        """The labels and classes for the page, or nothing if it has this `version` already."""
        with self.current() as labelling:
            if version == labelling.version:
                return {}
            counts, none = self.grids.counts(), {"labels": 0, "likely": 0}
            return {
                "version": labelling.version,
                "file": str(labelling.file.path),
                "images": len(self.collection.images),
                "classes": [{"name": name, **counts.get(name, none)} for name in labelling.classes],
                "entries": labelling.entries(),
                "hasHead": bool(self.fit.head),
                "canUndo": bool(labelling.steps),
            }

    def next(self, turn: int, size: int) -> Grid:
        return self.grids.next(turn, size, list(self._refused))

    def answer(self, action: str, seen: Mapping[int, Entry], name: str, are_checks: bool) -> None:
        """Apply `label`, `toggle`, `clear` or `exclude` to images, as the page has `seen` them."""
        if self.collection.is_held_out[list(seen)].any():
            raise InputError(
                "A held-out image cannot be changed here, as its label would be learnt."
            )
        all_have = all(name in classes_of(entry.label) for entry in seen.values())
        all_excluded = all(entry.excluded for entry in seen.values())

        def new(image: int, entry: Entry) -> Entry:
            if action == "exclude":
                return entry._replace(excluded=not all_excluded)
            names = {name} if action == "label" else set()
            if action == "toggle":
                before = set(classes_of(entry.label))
                names = before - {name} if all_have else before | {name}
            is_check = entry.random or (are_checks and image in self.learner.drawing.drawn)
            return Entry(label_of(names), is_check)

        with self.current() as labelling:
            labelling.change(seen, new)

    def refuse(self, images: list[int], name: str) -> None:
        """Note that these images are not of the proposed class, so as to ask about them singly."""
        self._refused |= dict.fromkeys((image, name) for image in images)

    def standing(self) -> dict[str, Any]:
        """How good the classifier is. Nothing, if labels have trained the network itself."""
        with self.current() as labelling:
            pairs = zip(labelling.paths, self.collection.groups, strict=False)
            groups = np.array([labelling.file.groups.get(path) or group for path, group in pairs])
            fit = self.fit
        return self.learner.standing(fit, groups)

    def details(self, image: int) -> dict[str, Any]:
        fit, beliefs = self.fit, []
        if fit.head:
            chances = fit.head.predict_proba(self.learner.features(torch.tensor([image])))[0]
            beliefs = [
                (fit.classes.names[k], float(chances[k]))
                for k in chances.argsort(descending=True)[:3]
            ]
        return {"path": self.collection.paths[image], "beliefs": beliefs}

    def picture(self, image: int, side: int, with_heat: bool) -> bytes:
        """An image as a JPEG, which any browser shows whatever the file's own format is."""
        images = replace(self.collection.images.select(np.array([image])), draft_side=side)
        if with_heat and (head := self.fit.head):
            with self._networks:
                picture = Maps.of_answers(self.loaded.encoder, head, images).picture(0, side)
        else:
            picture = as_rgb(images.picture(0))
            picture.thumbnail((side, side))
        jpeg = io.BytesIO()
        picture.save(jpeg, "JPEG", quality=88)
        return jpeg.getvalue()

    @cached_property
    def _map(self) -> tuple[np.ndarray, np.ndarray]:
        sample, points = map_points(self.collection)
        return sample, (points.T - points.min(axis=1)) / np.ptp(points, axis=1).clip(min=1e-9)

    def map(self) -> list[tuple[int, float, float]]:
        """Some images, each with its place in a square from 0 to 1."""
        sample, points = self._map
        return [(k, x, y) for k, (x, y) in zip(sample.tolist(), points.tolist(), strict=True)]

    def region(self, low: tuple[float, float], high: tuple[float, float]) -> Grid:
        """All images in a box of the map. One that is not on it counts as its nearest that is."""
        (sample, points), rows = self._map, self.collection.rows
        is_inside = torch.from_numpy(((low <= points) & (points <= high)).all(axis=1))
        images = torch.nonzero(is_inside[nearest(rows, rows[sample], 1).rows[:, 0]])[:, 0]
        return Grid("region", [Section(images.tolist())])

    def result_path(self, kind: str) -> Path:
        return self.loaded.run.path / "results" / RESULTS[kind]

    def store_classifier(self) -> Model:
        """Fit on the labels file as it now is, and make that the run's classifier."""
        with self.current() as labelling:
            labels = labelling.file.path
        with self._networks:
            return Model(self.loaded).fit(labels)

    def finish(self, kind: str) -> dict[str, Any]:
        """Store the classifier, and write its `predictions`, `folders` or `onnx`."""
        model = self.store_classifier()
        with self._networks:
            if kind == "onnx":
                [path] = model.export("onnx-classifier", self.result_path(kind))
                return {"path": str(path), "notes": []}

            table, folder = self.result_path("predictions"), None
            if kind == "folders":
                names = (table.with_name(f"sorted-{number}") for number in itertools.count(1))
                folder = next(name for name in names if not name.exists())
            can_bound = self.standing().get("accepted")
            result = model.predict(
                self.collection.images.source,
                max_error=USUAL_MAX_ERROR if can_bound else None,
                sort_into=folder,
            )
            if not folder:
                result.save(table)
        return {"path": str(folder or table), "notes": result.notes}

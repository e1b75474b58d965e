"""One session of labelling: everything that the page can ask for."""

import contextlib
import io
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field

from guess_solo.classify.app.grids import Grid, Grids, Section
from guess_solo.classify.app.labelling import Labelling
from guess_solo.classify.app.labels_file import Entry, LabelsFile
from guess_solo.classify.app.learner import Fit, Learner
from guess_solo.classify.app.pointing import patch_head_for, subjects_seem_small, with_marks
from guess_solo.classify.app.steps import NextStep, next_step
from guess_solo.classify.clicks import can_learn_from_points, patches_in
from guess_solo.classify.heads.patch_head import PatchHead
from guess_solo.classify.heads.wording import MEASURES, USUAL_MAX_ERROR, figure_of
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.maps import Maps
from guess_solo.classify.model import Model
from guess_solo.classify.review.collecting import collect
from guess_solo.classify.review.drawing import Drawing
from guess_solo.classify.review.page import map_points
from guess_solo.classify.standing import Standing
from guess_solo.config.data import TABLE_KEYS, table_overrides
from guess_solo.data.boxes import Box, parse_points, points_cell
from guess_solo.data.classes import classes_of, label_of
from guess_solo.data.cropping import extent_of
from guess_solo.data.finding import real_paths
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import Images
from guess_solo.data.table import Table
from guess_solo.errors import InputError
from guess_solo.features.neighbours import nearest
from guess_solo.reports.pictures import as_rgb

MAX_GROUPS_LISTED = 500
WITHOUT_CLICKS = (
    "That is without your clicks. Finish adds them, and gives the error rate with them."
)
Action = Literal["label", "toggle", "clear", "exclude", "settle"]


class Click(NamedTuple):
    """A click on an enlarged picture, in shares of the way across and down it."""

    across: Annotated[float, Field(ge=0, le=1)]
    down: Annotated[float, Field(ge=0, le=1)]
    is_on_heat: bool = False
    is_added: bool = False
    """Whether the image's earlier points stay."""


class Session:
    """Answers the page's requests, from any thread. Images are named by their numbers.

    It may begin with a `part` of the `images`, and then `grow`.

    Attributes:
        networks: Held by whoever runs the run's networks.
        epoch: It rises if the images are numbered anew.
    """

    def __init__(
        self,
        loaded: LoadedRun,
        images: Images,
        file: LabelsFile,
        part: Table | None = None,
        is_whole: bool = True,
        tile: int | None = None,
    ) -> None:
        said = file.reading
        keys = table_overrides(**{key: getattr(said, key) for key in TABLE_KEYS})
        self.loaded = loaded.reading_with([*keys, f"data.literal={said.literal}"])
        self.labelling = Labelling(file, [], loaded.run.path / "classes.json")
        self._images, self.epoch, self.max_error = images, 0, USUAL_MAX_ERROR
        self._tile = tile
        self._refused, self._skipped = dict[tuple[int, str], None](), set[int]()
        self._lock, self.networks = threading.RLock(), threading.RLock()
        self._patch_head: tuple[int, PatchHead | None] = -1, None
        self._step: tuple[Fit, tuple[float, int], NextStep] | None = None
        self.grow(part, is_whole)

    def grow(self, part: Table | None, is_whole: bool) -> None:
        """Show this `part` of the images, which begins with those that are shown."""
        file = self.labelling.file
        with self.networks:
            labels = file.path if file.entries else None
            collection = collect(
                self.loaded, self._images, labels, is_for_labelling=True, part=part
            )
        if is_whole and collection.is_held_out.all():
            raise InputError("All these images are held out, so none can be labelled.")
        paths = real_paths(collection.paths)
        asked = set(paths)
        if is_whole:
            asked = set(real_paths(self.loaded.images(self._images, self._tile).names()))
        with self.current() as labelling:
            if paths[: len(labelling.paths)] != labelling.paths:
                self.epoch, self._refused, self._skipped = self.epoch + 1, {}, set()
            labelling.show(paths)
            self._is_asked = np.array([path in asked for path in paths])
            if not file.reading.group_level:
                file.new_groups = dict(zip(paths, collection.groups.tolist(), strict=False))
            excluded = [image for image, entry in labelling.entries().items() if entry.excluded]
            drawing = Drawing(self.loaded, collection, excluded) if is_whole else None
            learner = Learner(collection, self.loaded.head, drawing)
            self.collection, self.learner = collection, learner
            self._fit = labelling.version, self.learner.fit(labelling.entries())
            vars(self).pop("_map", None)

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
        with self._lock:
            return Grids(self.learner, self.fit, list(self._refused), set(self._skipped))

    @property
    def groups(self) -> np.ndarray:
        """Each image's group, as the file has it or else as the images' own table does."""
        with self.current() as labelling:
            pairs = zip(labelling.paths, self.collection.groups, strict=False)
            return np.array([labelling.file.groups.get(path) or group for path, group in pairs])

    def state(self, version: int | None = None) -> dict[str, Any]:
        """The labels and classes for the page, or nothing if it has this `version` already."""
        with self.current() as labelling:
            if version == labelling.version:
                return {}
            counts, none = self.grids.counts(), {"labels": 0, "likely": 0}
            return {
                "version": labelling.version,
                "epoch": self.epoch,
                "file": str(labelling.file.path),
                "images": len(self.collection.images),
                "classes": [{"name": name, **counts.get(name, none)} for name in labelling.classes],
                "entries": labelling.entries(),
                "hasHead": bool(self.fit.head),
                "hasPoints": self.has_points,
                "canUndo": bool(labelling.journal.steps),
                "maxError": self.max_error,
                "lost": len(labelling.lost()),
                "held": len(labelling.held),
                "gone": [Path(path).name for path in labelling.gone()],
            }

    @property
    def has_points(self) -> bool:
        """Whether a fit would learn from points. The page's own classifier never does."""
        with self.current() as labelling:
            entries = labelling.by_path.values()
            is_clicked = any(e.point and e.label and not e.excluded for e in entries)
        return is_clicked and can_learn_from_points(self.loaded.encoder)

    def group_names(self) -> list[str]:
        return sorted(set(self.groups.tolist()) - {""})[:MAX_GROUPS_LISTED]

    def step(self) -> NextStep:
        with self._lock:
            grids, is_asked = self.grids, self._is_asked
        settings = self.max_error, len(grids.skipped)
        if self._step:
            last_fit, last_settings, last_step = self._step
            if last_fit is grids.fit and last_settings == settings:
                return last_step
        step = next_step(
            self.loaded, grids.learner, grids.fit, self.max_error, grids.skipped, is_asked
        )
        if step.kind == "stop" and grids.fit.is_open.any() and self.has_points:
            step = step._replace(sentence=f"{step.sentence} {WITHOUT_CLICKS}")
        self._step = grids.fit, settings, step
        return step

    def next(self, turn: int, size: int) -> Grid:
        return self.grids.next(self.step(), turn, size)

    def answer(
        self, action: Action, seen: Mapping[int, Entry], name: str = "", click: Click | None = None
    ) -> None:
        """Apply an `action` to images, as the page has `seen` them.

        To `settle` is to give a suspect the label `name`, or else to keep its own, for good. Only
        `exclude` changes an image that is excluded. A `click` also marks the subject.
        """
        if self.collection.is_held_out[list(seen)].any():
            raise InputError(
                "A held-out image cannot be changed here, as its label would be learnt."
            )
        if action != "exclude":
            seen = {image: entry for image, entry in seen.items() if not entry.excluded}
            if not seen:
                raise InputError("An excluded image takes no label. Press X to take it back.")
        all_have = all(name in classes_of(entry.label) for entry in seen.values())
        all_excluded = all(entry.excluded for entry in seen.values())
        drawn = self.learner.drawing.drawn if self.learner.drawing else set()

        def new(image: int, entry: Entry) -> Entry:
            if action == "exclude":
                return entry._replace(excluded=not all_excluded)
            if action == "settle":
                return entry._replace(label=name or entry.label, confirmed=True)
            names = {name} if action == "label" else set()
            if click and not name:
                names = set(classes_of(entry.label))
            if action == "toggle":
                before = set(classes_of(entry.label))
                names = before - {name} if all_have else before | {name}
            label = label_of(names)
            point = self._points_after(image, entry, click) if click else entry.point
            return Entry(
                point=point if label else "",
                label=label,
                random=entry.random or image in drawn,
                confirmed=entry.confirmed and label == entry.label,
            )

        with self.current() as labelling:
            labelling.change(seen, new)

    def _points_after(self, image: int, entry: Entry, click: Click) -> str:
        point = self._shown(image, click.is_on_heat).point_at(click.across, click.down)
        earlier = parse_points(entry.point) if click.is_added else ()
        return points_cell(tuple(dict.fromkeys([*earlier, point])))

    def _shown(self, image: int, with_heat: bool) -> Box:
        """The pixels of its file that an image's picture shows. A heat map shows what is seen."""
        extent = extent_of(self.collection.paths[image])
        return self.loaded.encoder.preprocessing.kept_of(extent) if with_heat else extent

    def refuse(self, images: list[int], name: str) -> None:
        """Note that these images are not of the proposed class, so as to ask about them singly."""
        with self._lock:
            self._refused |= dict.fromkeys((image, name) for image in images)

    def skip(self, images: list[int]) -> None:
        """Do not ask about these images again, while there is anything else to do."""
        with self._lock:
            self._skipped.update(images)

    def standing(self) -> dict[str, Any]:
        """How good the classifier is. It takes dozens of fits, so it is asked for by itself."""
        with self._lock:
            learner, fit, groups = self.learner, self.fit, self.groups
        if not fit.head:
            return {}
        collection = learner.collection
        examples = replace(learner.examples(fit), groups=groups[fit.labelled.numpy()])
        keys = collection.keys[np.flatnonzero(fit.is_open | (fit.labels >= 0))]
        standing = Standing.of(self.loaded, self.loaded.head, examples, collection.table, keys)
        if not (score := standing.score):
            return {}
        coverage, error = standing.coverage, standing.coverage.error_of_covered
        return {
            "score": score["run"] and figure_of(score),
            "measure": MEASURES[score["leads"]],
            "isByGroup": score["by_group"],
            "checks": coverage.checks or standing.checks,
            "error": error._asdict() if error else None,
            "covered": coverage.covered,
            "uncovered": len(coverage.uncovered),
            "curve": standing.learning_curve,
            "seemSmall": subjects_seem_small(examples, self.loaded.encoder.groups),
        }

    def details(self, image: int) -> dict[str, Any]:
        grids, beliefs = self.grids, []
        if (chances := grids.learner.beliefs(grids.fit, image)) is not None:
            best = chances.argsort(descending=True)[:3]
            beliefs = [(grids.fit.classes.names[k], float(chances[k])) for k in best]
        return {"path": self.collection.paths[image], "beliefs": beliefs}

    def picture(self, image: int, side: int, with_heat: bool, with_points: bool = False) -> bytes:
        """An image as a JPEG, which any browser shows whatever the file's own format is."""
        images = replace(self.collection.images.select(np.array([image])), draft_side=side)
        if maps := self._heat_map(images) if with_heat else None:
            picture = maps.picture(0, side)
        else:
            picture = as_rgb(images.picture(0))
            picture.thumbnail((side, side))
        if with_points:
            with self.current() as labelling:
                points = parse_points(labelling.entries().get(image, Entry()).point)
            picture = with_marks(picture, self._shown(image, bool(maps)), points)
        jpeg = io.BytesIO()
        picture.save(jpeg, "JPEG", quality=88)
        return jpeg.getvalue()

    def _heat_map(self, images: ImageSet) -> Maps | None:
        """The patch head's if there are points, and else the classifier's if there is one."""
        with self.current() as labelling:
            version, head, is_held_out = (
                labelling.version,
                self.fit.head,
                self.collection.is_held_out,
            )
            entries = {
                labelling.paths[k]: e for k, e in labelling.entries().items() if not is_held_out[k]
            }
        encoder = self.loaded.encoder
        with self.networks:
            if self._patch_head[0] != version:
                self._patch_head = version, patch_head_for(self.loaded, entries)
            if patch_head := self._patch_head[1]:
                return Maps(images, patch_head.heat(patches_in(encoder, images)).numpy(), encoder)
            return Maps.of_answers(encoder, head, images) if head else None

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

    def store_classifier(self) -> Model:
        """Fit on the labels file as it now is, and make that the run's classifier."""
        with self.current() as labelling:
            if labelling.held:
                raise InputError(
                    f"{labelling.file.path} is open in another program, and lacks your last "
                    "answers. Close it there first."
                )
        with self.networks:
            return Model(self.loaded).fit(labelling.file.path)

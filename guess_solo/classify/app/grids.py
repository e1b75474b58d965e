"""What the page shows: the images of each view, in sections."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from collections.abc import Collection as Container
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.app.learner import Fit, Learner
from guess_solo.classify.app.steps import NextStep
from guess_solo.classify.review import lists
from guess_solo.classify.review.choosing import choose, uncertainty
from guess_solo.data.classes import classes_of
from guess_solo.data.pictures import size_of
from guess_solo.errors import InputError
from guess_solo.features.neighbours import nearest, sample_of, unit

TEACHING_TURN = 11
"""Of so many grids that teach, the last proposes no class."""
MIN_PROPOSED = 4
ONE_BY_ONE = 8
"""The number of images in a grid that proposes no class."""
PROPOSED_SHARE = 0.5
"""A proposal spans this share of a class's images, the surest."""
CANDIDATES = 1000
MAX_GROUPS, MAX_CLUSTERED, COMPONENTS = 24, 2000, 16
MAX_LISTED = 300
STATES: dict[str, Callable[[Entry], bool]] = {
    "": lambda entry: True,
    "labelled": lambda entry: bool(entry.label) and not entry.excluded,
    "unlabelled": lambda entry: not entry.label and not entry.excluded,
    "checks": lambda entry: entry.random,
    "excluded": lambda entry: entry.excluded,
}


@dataclass
class Section:
    images: list[int]
    title: str = ""
    notes: list[str] = field(default_factory=list)
    """A caption for each image, or none at all."""
    suggested: list[str] = field(default_factory=list)


@dataclass
class Grid:
    kind: str
    sections: list[Section]
    proposal: str = ""


class Filters(NamedTuple):
    name: str = ""
    """A class. An unlabelled image goes by the classifier's answer."""
    state: str = ""
    group: str = ""
    text: str = ""


@dataclass(frozen=True)
class Grids:
    learner: Learner
    fit: Fit
    refused: Container[tuple[int, str]] = ()
    """Each image and class that was marked as wrong."""
    skipped: Container[int] = ()

    def next(self, step: NextStep, turn: int, size: int) -> Grid:
        """The grid for this turn of a `step`."""
        count = min(size, ONE_BY_ONE)
        if step.kind == "stop":
            return Grid("done", [])
        if step.kind == "name":
            return self.groups(ONE_BY_ONE)
        if step.kind == "skipped":
            return Grid("skipped", [Section(list(step.images[:MAX_LISTED]))])

        waiting = [k for k, _ in self.refused if self.fit.is_open[k] and k not in self.skipped]
        # Many refusals may be of a class that has no name yet.
        if len(waiting) >= (2 * ONE_BY_ONE if step.kind == "teach" else ONE_BY_ONE):
            return Grid("teaching", [Section(list(dict.fromkeys(waiting))[:count])])
        if step.kind == "check":
            return self.checks(count)
        if step.kind == "judge":
            return self._judging(step.images, size)
        if turn % TEACHING_TURN < TEACHING_TURN - 1:
            grid = self._proposal(turn - turn // TEACHING_TURN, size)
            if grid.sections[0].images:
                return grid
        return self._teaching(count, waiting)

    def groups(self, size: int) -> Grid:
        """The most typical images of each k-means cluster of the unlabelled ones."""
        from sklearn.cluster import KMeans

        images = sample_of(self.fit.pool[self._are_offered()], MAX_CLUSTERED)
        if not len(images):
            return Grid("done", [])
        rows = _principal_components(self.learner.features(images).transpose(0, 1).flatten(1))
        distinct = len({self.learner.collection.digests[image] for image in images})
        count = min(MAX_GROUPS, math.ceil(math.sqrt(len(images)) / 2), distinct)
        kmeans = KMeans(count, n_init=4, random_state=0)
        distances, clusters = torch.from_numpy(kmeans.fit_transform(rows.numpy())).min(dim=1)
        sections = []
        for number, cluster in enumerate(clusters.bincount().argsort(descending=True), start=1):
            members = torch.nonzero(clusters == cluster)[:, 0]
            typical = members[distances[members].argsort()[:size]]
            sections.append(Section(images[typical].tolist(), f"Group {number}"))
        return Grid("groups", sections)

    def similar(self, image: int) -> Grid:
        rows = self.learner.collection.rows
        neighbours = nearest(rows[image, None], rows, MAX_LISTED).rows[0]
        return Grid("similar", [Section(neighbours.tolist())])

    def of_class(self, name: str) -> Grid:
        """A class's least sure unlabelled images, and then its labelled ones."""
        fit = self.fit
        if name not in fit.classes.names:
            return Grid("class", [])
        column = fit.classes.names.index(name)
        unsure = []
        if fit.answers:
            rows = torch.nonzero(fit.answers.chosen[:, column] & fit.is_open[fit.pool])[:, 0]
            rows = rows[fit.answers.probabilities[rows, column].argsort()]
            unsure = fit.pool[rows[:MAX_LISTED]].tolist()
        labelled = fit.labelled[fit.targets[:, column]].tolist()
        return Grid("class", [Section(unsure, "Least sure"), Section(labelled, "Labelled")])

    def suspects(self, entries: Mapping[int, Entry]) -> Grid:
        is_confirmed = np.zeros(len(self.fit.labels), bool)
        is_confirmed[[image for image, entry in entries.items() if entry.confirmed]] = True
        collection = replace(self.learner.relabelled(self.fit), is_confirmed=is_confirmed)
        found = lists.suspect_rows(collection, self.learner.head_for(self.fit))[:MAX_LISTED]
        images, suggested = [row[0] for row in found], [row[2] for row in found]
        notes = [f"{label}?" for label in suggested]
        return Grid("suspects", [Section(images, notes=notes, suggested=suggested)])

    def copies(self) -> Grid:
        """Each group with its best image first. One whose file is gone comes last."""
        collection, sections = self.learner.collection, list[Section]()
        for group in lists.groups_of_copies(collection)[: MAX_LISTED // 2]:
            notes = {}
            for image in group:
                with contextlib.suppress(InputError):
                    width, height = size_of(collection.images.picture(image))
                    size = f"{width} \N{MULTIPLICATION SIGN} {height}"
                    notes[image] = f"{Path(collection.paths[image]).name}, {size}"
            for image in group:
                notes.setdefault(image, f"{Path(collection.paths[image]).name} is gone")
            sections.append(Section(list(notes), f"Copies {len(sections) + 1}", [*notes.values()]))
        return Grid("copies", sections)

    def outliers(self, entries: Mapping[int, Entry]) -> Grid:
        excluded = [image for image, entry in entries.items() if entry.excluded]
        found = lists.outlier_rows(self.learner.collection, excluded)[:MAX_LISTED]
        return Grid("outliers", [Section([image for image, _ in found])])

    def browse(self, entries: Mapping[int, Entry], groups: np.ndarray, wanted: Filters) -> Grid:
        """The images that pass the filters, by their paths."""
        paths, text, images = self.learner.collection.paths, wanted.text.casefold(), []
        likely = set()
        if self.fit.answers and wanted.name in self.fit.classes.names:
            column = self.fit.classes.names.index(wanted.name)
            likely = set(self.fit.pool[self.fit.answers.chosen[:, column]].tolist())
        for image in sorted(range(len(paths)), key=paths.__getitem__):
            entry = entries.get(image, Entry())
            is_of_class = wanted.name in classes_of(entry.label) if entry.label else image in likely
            if (
                (is_of_class or not wanted.name)
                and STATES[wanted.state](entry)
                and wanted.group in ("", groups[image])
                and text in paths[image].casefold()
            ):
                images.append(image)
        return Grid("all", [Section(images)])

    def counts(self) -> dict[str, dict[str, Any]]:
        """Each class's labels, and its likely number of images in all."""
        fit = self.fit
        labelled = fit.targets.sum(dim=0).tolist()
        predicted = torch.zeros(len(fit.classes.names))
        is_open = fit.is_open[fit.pool]
        if fit.answers and is_open.any():
            predicted = fit.answers.chosen[is_open].float().mean(dim=0) * fit.is_open.sum()
        return {
            name: {"labels": labelled[k], "likely": labelled[k] + round(float(predicted[k]))}
            for k, name in enumerate(fit.classes.names)
        }

    def _are_offered(self) -> Tensor:
        """Whether each image of the pool may be offered now."""
        is_open = self.fit.is_open[self.fit.pool]
        is_free = is_open & ~torch.isin(self.fit.pool, self.fit.draw.kept)
        is_new = ~torch.isin(self.fit.pool, torch.tensor(list(self.skipped), dtype=torch.long))
        return next((own for own in (is_free & is_new, is_open & is_new) if own.any()), is_open)

    def _judging(self, images: tuple[int, ...], size: int) -> Grid:
        """Those of the `images` that seem to be of one class or, if that is few, any."""
        fit, by_class = self.fit, defaultdict(list)
        assert fit.answers
        refused = {image for image, _ in self.refused}
        rows = torch.nonzero(torch.isin(fit.pool, torch.tensor(images)))[:, 0]
        for image, chosen in zip(fit.pool[rows].tolist(), fit.answers.chosen[rows], strict=True):
            if image not in refused and chosen.sum() == 1:
                by_class[fit.classes.names[chosen.byte().argmax()]].append(image)
        name, own = max(by_class.items(), key=lambda pair: len(pair[1]), default=("", []))
        if len(own) >= MIN_PROPOSED:
            return Grid("proposal", [Section(own[:size])], name)
        return Grid("teaching", [Section(list(images[: min(size, ONE_BY_ONE)]))])

    def _proposal(self, turn: int, size: int) -> Grid:
        """Images that seem to be of one class, from sure to unsure. The classes take turns."""
        fit, answers = self.fit, self.fit.answers
        assert answers
        is_proposed = answers.chosen & self._are_offered()[:, None]
        for image, name in self.refused:
            if name in fit.classes.names:
                is_proposed[fit.pool == image, fit.classes.names.index(name)] = False
        columns = torch.nonzero(is_proposed.any(dim=0))[:, 0]
        if not len(columns):
            return Grid("proposal", [Section([])])
        turns_to_wait = (columns - turn) % len(fit.classes.names)
        column = int(columns[turns_to_wait.argmin()])

        rows = torch.nonzero(is_proposed[:, column])[:, 0]
        rows = rows[answers.probabilities[rows, column].argsort(descending=True)]
        surest = rows[: max(size, round(PROPOSED_SHARE * len(rows)))]
        evenly_spaced = torch.linspace(0, len(surest) - 1, min(size, len(surest))).round().long()
        rows = surest[evenly_spaced]
        return Grid("proposal", [Section(fit.pool[rows].tolist())], fit.classes.names[column])

    def _teaching(self, count: int, waiting: list[int]) -> Grid:
        """Refused proposals, and then those images whose labels would teach the most."""
        fit, answers = self.fit, self.fit.answers
        assert answers and fit.head
        weights = uncertainty(answers.probabilities, fit.targets, fit.head.is_multilabel)
        offered = torch.nonzero(self._are_offered())[:, 0]
        rows = offered[weights[offered].topk(min(CANDIDATES, len(offered))).indices]
        images = torch.cat([fit.pool[rows], fit.labelled])
        weights = torch.cat([weights[rows], torch.zeros(len(fit.labelled))])
        places, _ = choose(self.learner.collection.rows[images], fit.labels[images], weights, count)
        distinct = list(dict.fromkeys(waiting + images[places].tolist()))
        return Grid("teaching", [Section(distinct[:count])])

    def checks(self, count: int = ONE_BY_ONE) -> Grid:
        """The next images of the random draw."""
        waiting = self.fit.draw.order[: count + len(self.skipped)].tolist()
        images = [image for image in waiting if image not in self.skipped][:count]
        if self.learner.drawing:
            self.learner.drawing.record(images)
        return Grid("checks", [Section(images)])


def _principal_components(features: Tensor) -> Tensor:
    """Unit rows after PCA, whose clusters follow the classes better."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, _ = torch.svd_lowrank(unit(features), min(COMPONENTS, *features.shape))
    return unit(left * values)

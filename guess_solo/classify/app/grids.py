"""What the page shows: the images of each view, in sections."""

import math
from collections.abc import Collection as Container
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from guess_solo.classify.app.learner import Fit, Learner
from guess_solo.classify.review import lists
from guess_solo.classify.review.choosing import choose, uncertainty
from guess_solo.data.pictures import size_of
from guess_solo.features.neighbours import nearest, sample_of, unit

TURNS = 2 * (8 * ["proposal"] + ["teaching"]) + ["checks"]
"""The kinds of grid, in the order in which they come round."""
ONE_BY_ONE = 8
"""The number of images in a grid that proposes no class."""
PROPOSED_SHARE = 0.5
"""A proposal spans this share of a class's images, the surest."""
CANDIDATES = 1000
MAX_GROUPS, MAX_CLUSTERED, COMPONENTS = 24, 2000, 16
MAX_LISTED = 300


@dataclass
class Section:
    images: list[int]
    title: str = ""
    notes: list[str] = field(default_factory=list)
    """A caption for each image, or none at all."""


@dataclass
class Grid:
    kind: str
    sections: list[Section]
    proposal: str = ""


@dataclass(frozen=True)
class Grids:
    learner: Learner
    fit: Fit

    def next(self, turn: int, size: int, refused: Container[tuple[int, str]]) -> Grid:
        """The grid for this turn. `refused` holds each image and class that was marked as wrong."""
        if not self.fit.answers:
            return self.groups(ONE_BY_ONE)
        count = min(size, ONE_BY_ONE)
        waiting = [image for image, _ in refused if self.fit.is_open[image]]
        makers = {
            "proposal": lambda: self._proposal(turn, size, refused),
            "teaching": lambda: self._teaching(count, waiting),
            "checks": lambda: self.checks(count),
        }
        # Many refusals may be of a class that has no name yet.
        due = "teaching" if len(waiting) >= 2 * ONE_BY_ONE else TURNS[turn % len(TURNS)]
        for kind in (due, *makers):
            grid = makers[kind]()
            if grid.sections[0].images:
                return grid
        return Grid("done", [])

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

    def suspects(self) -> Grid:
        fit = self.fit
        collection = replace(self.learner.collection, labels=fit.labels, classes=fit.classes)
        found = lists.suspect_rows(collection, self.learner.head_for(fit))[:MAX_LISTED]
        images = [row[0] for row in found]
        suggestions = [f"{row[2]}?" for row in found]
        return Grid("suspects", [Section(images, notes=suggestions)])

    def copies(self) -> Grid:
        collection = self.learner.collection
        groups = lists.groups_of_copies(collection)[: MAX_LISTED // 2]
        sections = []
        for number, group in enumerate(groups, start=1):
            sizes = [size_of(collection.images.picture(image)) for image in group]
            notes = [f"{width} \N{MULTIPLICATION SIGN} {height}" for width, height in sizes]
            sections.append(Section(list(group), f"Copies {number}", notes))
        return Grid("copies", sections)

    def outliers(self) -> Grid:
        found = lists.outlier_rows(self.learner.collection)[:MAX_LISTED]
        return Grid("outliers", [Section([image for image, _ in found])])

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
        return is_free if is_free.any() else is_open

    def _proposal(self, turn: int, size: int, refused: Container[tuple[int, str]]) -> Grid:
        """Images that seem to be of one class, from sure to unsure. The classes take turns."""
        fit, answers = self.fit, self.fit.answers
        assert answers
        is_proposed = answers.chosen & self._are_offered()[:, None]
        for image, name in refused:
            if name in fit.classes.names:
                is_proposed[fit.pool == image, fit.classes.names.index(name)] = False
        columns = torch.nonzero(is_proposed.any(dim=0))[:, 0]
        if not len(columns):
            return Grid("proposal", [Section([])])
        earlier_proposals = sum(TURNS[k % len(TURNS)] == "proposal" for k in range(turn))
        turns_to_wait = (columns - earlier_proposals) % len(fit.classes.names)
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
        images = self.fit.draw.order[:count].tolist()
        self.learner.drawing.record(images)
        return Grid("checks", [Section(images)])


def _principal_components(features: Tensor) -> Tensor:
    """Unit rows after PCA, whose clusters follow the classes better."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, _ = torch.svd_lowrank(unit(features), min(COMPONENTS, *features.shape))
    return unit(left * values)

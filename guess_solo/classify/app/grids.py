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

TURNS = (*["proposal"] * 8, "teaching") * 2 + ("checks",)
ONE_BY_ONE = 8
"""The number of images in a grid that proposes no class."""
PROPOSED = 0.5
"""A proposal spans this share of a class's images, the surest."""
CANDIDATES = 1000
MAX_GROUPS, CLUSTERED, DIRECTIONS = 24, 2000, 16
LISTED = 300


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
        ways = {
            "proposal": lambda: self._proposal(turn, size, refused),
            "teaching": lambda: self._teaching(count, waiting),
            "checks": lambda: self.checks(count),
        }
        # Many refusals may be of a class that has no name yet.
        due = "teaching" if len(waiting) >= 2 * ONE_BY_ONE else TURNS[turn % len(TURNS)]
        grids = (ways[kind]() for kind in (due, *ways))
        return next((grid for grid in grids if grid.sections[0].images), Grid("done", []))

    def groups(self, size: int) -> Grid:
        """The most typical images of each cluster of the unlabelled ones."""
        from sklearn.cluster import KMeans

        images = sample_of(self.fit.pool[self._are_offered()], CLUSTERED)
        if not len(images):
            return Grid("done", [])
        rows = _main_directions(self.learner.features(images).transpose(0, 1).flatten(1))
        distinct = len({self.learner.collection.digests[image] for image in images})
        count = min(MAX_GROUPS, math.ceil(math.sqrt(len(images)) / 2), distinct)
        distances = torch.from_numpy(
            KMeans(count, n_init=4, random_state=0).fit_transform(rows.numpy())
        )
        closest, clusters = distances.min(dim=1)
        members = (
            torch.nonzero(clusters == k)[:, 0] for k in clusters.bincount().argsort(descending=True)
        )
        typical = (images[rows[closest[rows].argsort()][:size]].tolist() for rows in members)
        return Grid("groups", [Section(own, f"Group {k}") for k, own in enumerate(typical, 1)])

    def similar(self, image: int) -> Grid:
        rows = self.learner.collection.rows
        return Grid("similar", [Section(nearest(rows[image, None], rows, LISTED).rows[0].tolist())])

    def of_class(self, name: str) -> Grid:
        """A class's least sure unlabelled images, and then its labelled ones."""
        fit = self.fit
        if name not in fit.classes.names:
            return Grid("class", [])
        column, unsure = fit.classes.names.index(name), []
        if fit.answers:
            rows = torch.nonzero(fit.answers.chosen[:, column] & fit.is_open[fit.pool])[:, 0]
            rows = rows[fit.answers.probabilities[rows, column].argsort()]
            unsure = fit.pool[rows[:LISTED]].tolist()
        labelled = fit.labelled[fit.targets[:, column]].tolist()
        return Grid("class", [Section(unsure, "Least sure"), Section(labelled, "Labelled")])

    def suspects(self) -> Grid:
        fit = self.fit
        collection = replace(self.learner.collection, labels=fit.labels, classes=fit.classes)
        found = lists.suspect_rows(collection, self.learner.head_for(fit))[:LISTED]
        return Grid("suspects", [Section([r[0] for r in found], "", [f"{r[2]}?" for r in found])])

    def copies(self) -> Grid:
        collection = self.learner.collection

        def section(number: int, group: dict[int, float]) -> Section:
            sizes = (size_of(collection.images.picture(image)) for image in group)
            notes = ["{} \N{MULTIPLICATION SIGN} {}".format(*size) for size in sizes]
            return Section(list(group), f"Copies {number}", notes)

        groups = lists.groups_of_copies(collection)[: LISTED // 2]
        return Grid("copies", [section(*pair) for pair in enumerate(groups, 1)])

    def outliers(self) -> Grid:
        found = lists.outlier_rows(self.learner.collection)[:LISTED]
        return Grid("outliers", [Section([image for image, _ in found])])

    def counts(self) -> dict[str, dict[str, Any]]:
        """Each class's labels, and its likely number of images in all."""
        fit, likely = self.fit, torch.zeros(len(self.fit.classes.names))
        if fit.answers and (is_open := fit.is_open[fit.pool]).any():
            likely = fit.answers.chosen[is_open].float().mean(dim=0) * fit.is_open.sum()
        rows = zip(fit.classes.names, fit.targets.sum(dim=0).tolist(), likely.tolist(), strict=True)
        return {name: {"labels": n, "likely": n + round(more)} for name, n, more in rows}

    def _are_offered(self) -> Tensor:
        """Whether each image of the pool may be offered now."""
        is_open = self.fit.is_open[self.fit.pool]
        is_free = is_open & ~self.learner.is_kept[self.fit.pool]
        return is_free if is_free.any() else is_open

    def _proposal(self, turn: int, size: int, refused: Container[tuple[int, str]]) -> Grid:
        """Images that seem to be of one class, from sure to unsure. The classes take turns."""
        fit, answers = self.fit, self.fit.answers
        assert answers
        is_proposed = answers.chosen & self._are_offered()[:, None]
        for image, name in refused:
            if name in fit.classes.names:
                is_proposed[fit.pool == image, fit.classes.names.index(name)] = False
        if not len(columns := torch.nonzero(is_proposed.any(dim=0))[:, 0]):
            return Grid("proposal", [Section([])])
        earlier = sum(TURNS[k % len(TURNS)] == "proposal" for k in range(turn))
        column = int(columns[((columns - earlier) % len(fit.classes.names)).argmin()])
        rows = torch.nonzero(is_proposed[:, column])[:, 0]
        rows = rows[answers.probabilities[rows, column].argsort(descending=True)]
        rows = rows[: max(size, round(PROPOSED * len(rows)))]
        rows = rows[torch.linspace(0, len(rows) - 1, min(size, len(rows))).round().long()]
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
        return Grid(
            "teaching", [Section(list(dict.fromkeys(waiting + images[places].tolist()))[:count])]
        )

    def checks(self, count: int = ONE_BY_ONE) -> Grid:
        order = self.learner.order[self.learner.is_kept[self.learner.order]]
        return Grid("checks", [Section(order[self.fit.is_open[order]][:count].tolist())])


def _main_directions(features: Tensor) -> Tensor:
    """Rows of length 1 in the main components, whose clusters follow the classes better."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, _ = torch.svd_lowrank(unit(features), min(DIRECTIONS, *features.shape))
    return unit(left * values)

"""The four lists of a review, each with its worst or most useful row first."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.columns import path_and_box
from guess_solo.classify.heads.head import Head
from guess_solo.classify.review.choosing import (
    CONSIDERED,
    offer,
    shortlist,
    uncertainty,
)
from guess_solo.classify.review.collection import Collection
from guess_solo.classify.review.copies import Group, find_copies
from guess_solo.classify.review.drawing import Drawing
from guess_solo.classify.review.matching import SIDE, Thumbnails, thumbnail
from guess_solo.classify.review.outliers import reconstruction_error
from guess_solo.classify.review.suspects import suspects
from guess_solo.data.archives import stamp
from guess_solo.data.classes import labels_for
from guess_solo.data.pictures import RGB, Picture, size_of
from guess_solo.data.reading import read_each
from guess_solo.features.neighbours import neighbours

OUTLIERS, MIN_OUTLIERS = 0.05, 20
"""The share of the images that is listed, and the least number."""
MAX_COMPARED = 20_000
"""Among more images than this, only the closest pairs are searched for copies."""

Row = dict[str, Any]


class Lists(NamedTuple):
    to_label: list[Row]
    suspect_labels: list[Row]
    duplicates: list[Row]
    outliers: list[Row]


COLUMNS = {
    "to_label": ("path", "label", "score", "random"),
    "suspect_labels": ("path", "label", "suggested", "score"),
    "duplicates": (
        "path",
        "group",
        "score",
        "label",
        "split",
        "across_splits",
        "labels_differ",
        "keep",
    ),
    "outliers": ("path", "score"),
}


def lists_of(
    collection: Collection, drawing: Drawing, head: Head, budget: int, checks: int | None
) -> Lists:
    """The four lists. `budget` images are offered for labelling, of which `checks` are random."""

    def rows(name: str, entries: list[tuple[Any, ...]]) -> list[Row]:
        """Each entry has the list's columns, with the image's number for its path."""
        named = []
        for index, *cells in entries:
            row: Row = path_and_box(collection.paths[index], has_boxes)
            row |= zip(COLUMNS[name][1:], cells, strict=True)
            named.append(row | {"score": round(row["score"], 6)})
        return named

    has_boxes = collection.images.has_boxes
    head = replace(head, is_multilabel=collection.classes.is_multilabel)
    return Lists(
        to_label=rows("to_label", _to_label(collection, drawing, head, budget, checks)),
        suspect_labels=rows("suspect_labels", suspect_rows(collection, head)),
        duplicates=rows("duplicates", _duplicates(collection)),
        outliers=rows("outliers", outlier_rows(collection)),
    )


def _to_label(
    collection: Collection, drawing: Drawing, head: Head, budget: int, checks: int | None
) -> list[tuple[Any, ...]]:
    offered = torch.from_numpy(collection.offered())
    draw = drawing.next(collection.labels.numpy() >= 0, collection.is_check)
    count = CONSIDERED + budget
    if (collection.labels[offered] < 0).sum() > count:
        waiting = torch.cat([draw.kept, draw.order[:budget]])
        offered = torch.cat([_shortlist(collection, head, offered, count), waiting]).unique()
    features, labels = collection.features[offered], collection.labels[offered]
    found = offer(head, features, labels, collection.classes, draw.among(offered), budget, checks)
    drawing.record(offered[found.checks].tolist())
    gains = zip(offered[found.chosen].tolist(), found.gains.tolist(), strict=True)
    chosen = [(index, "", gain, False) for index, gain in gains]
    drawn = [(index, "", 0.0, True) for index in offered[found.checks].tolist()]
    return chosen + drawn


def _shortlist(collection: Collection, head: Head, offered: Tensor, count: int) -> Tensor:
    """The labelled ones of the `offered` images, and some of all the others."""
    labels, unsure = collection.labels[offered], None
    known, unlabelled = offered[labels >= 0], offered[labels < 0]
    if len(labels[labels >= 0].unique()) > 1:
        targets = collection.classes.targets(labels[labels >= 0])
        fitted = head.fit(collection.features[known], targets)
        beliefs = map(fitted.predict_proba, collection.features.parts())
        unsure = torch.cat([uncertainty(part, targets, head.is_multilabel) for part in beliefs])
    return torch.cat([known, shortlist(collection.rows, unlabelled, unsure, count)])


def outlier_rows(collection: Collection, excluded: Sequence[int] = ()) -> list[tuple[int, float]]:
    total = len(collection.images) - len(excluded)
    count = min(total, max(MIN_OUTLIERS, math.ceil(OUTLIERS * total)))
    errors = reconstruction_error(collection.rows)
    errors[list(excluded)] = -torch.inf
    scores, strangest = errors.topk(count)
    return list(zip(strangest.tolist(), scores.tolist(), strict=True))


def suspect_rows(collection: Collection, head: Head) -> list[tuple[Any, ...]]:
    indices, classes = torch.nonzero(collection.labels >= 0)[:, 0], collection.classes
    if not len(indices):
        return []
    features, labels = collection.features[indices], collection.labels[indices]
    likeliest, scores = suspects(head, features, labels, classes)
    given = labels_for(classes.targets(labels), classes.names).tolist()
    suggested = labels_for(likeliest, classes.names).tolist()
    found = [
        (index, label, other, score)
        for index, label, other, score in zip(
            indices.tolist(), given, suggested, scores.tolist(), strict=True
        )
        if label != other and index < len(collection.images) and not collection.is_confirmed[index]
    ]
    return sorted(found, key=lambda entry: -entry[-1])


def _duplicates(collection: Collection) -> list[tuple[Any, ...]]:
    """The rows of `duplicates.csv`: first groups across splits or labels, then the most alike."""

    def differences(group: Group) -> tuple[bool, bool]:
        splits = {collection.split(index) for index in group} - {""}
        labels = {collection.names[index] for index in group} - {""}
        return len(splits) > 1, len(labels) > 1

    def urgency(group: Group) -> tuple[bool, float]:
        closest_copy = sorted(group.values())[-2]  # The keeper's own score is 1.
        return any(differences(group)), closest_copy

    rows = []
    for number, group in enumerate(sorted(groups_of_copies(collection), key=urgency, reverse=True)):
        across_splits, labels_differ = differences(group)
        for place, (index, score) in enumerate(group.items()):
            label, split, is_kept = collection.names[index], collection.split(index), place == 0
            rows.append(
                (index, number + 1, score, label, split, across_splits, labels_differ, is_kept)
            )
    return rows


def groups_of_copies(collection: Collection) -> list[Group]:
    return list(map(dict, collection.remember("copies", lambda: _copies(collection))))


def _copies(collection: Collection) -> list[list[tuple[int, float]]]:
    def shrunk(picture: Picture) -> tuple[np.ndarray, int]:
        return thumbnail(picture), min(size_of(picture))

    def area(index: int) -> int:
        return math.prod(size_of(images.picture(index)))

    indices, task = torch.arange(len(collection.images)), "Looking for copies"
    if len(indices) > MAX_COMPARED:
        cosines, others = (values[:, 0] for values in neighbours(collection.rows, 1))
        closest = cosines.topk(MAX_COMPARED * 2 // 3).indices
        indices = torch.cat([closest, others[closest]]).unique()
    if collection.images.has_files:  # The page may have been open for long.
        paths = [collection.paths[index] for index in indices.tolist()]
        indices = indices[torch.tensor([stamp(path) is not None for path in paths])]
    images, count = collection.images.select(indices.numpy()), len(indices)
    drafts = collection.drafts.select(indices.numpy())
    pixels, sides = np.empty((count, RGB, SIDE, SIDE), np.uint8), np.empty(count, int)
    for row, found in read_each(drafts, shrunk, "error", torch.get_num_threads(), task):
        pixels[row], sides[row] = found
    thumbnails = Thumbnails(torch.from_numpy(pixels), torch.from_numpy(sides))
    groups = find_copies(collection.rows[indices], thumbnails, area)
    return [[(int(indices[k]), score) for k, score in group.items()] for group in groups]

"""The four lists of a review, each with its worst or most useful row first."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from guess_solo.data.classes import labels_for
from guess_solo.data.pictures import RGB, Picture, size_of
from guess_solo.data.reading import read_each
from guess_solo.heads.head import Head
from guess_solo.review.choosing import draw_order, offer
from guess_solo.review.collection import Collection
from guess_solo.review.copies import Group, find_copies
from guess_solo.review.matching import SIDE, Thumbnails, thumbnail
from guess_solo.review.outliers import strangeness
from guess_solo.review.suspects import suspects

OUTLIERS, MIN_OUTLIERS = 0.05, 20
"""The share of the images that is listed, and the least number."""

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


def lists_of(collection: Collection, head: Head, budget: int, checks: int | None) -> Lists:
    def rows(name: str, entries: list[tuple[Any, ...]]) -> list[Row]:
        named = (dict(zip(COLUMNS[name], entry, strict=True)) for entry in entries)
        return [
            r | {"path": collection.paths[r["path"]], "score": round(r["score"], 6)} for r in named
        ]

    head, present = (
        replace(head, is_multilabel=collection.classes.is_multilabel),
        len(collection.images),
    )
    count = min(present, max(MIN_OUTLIERS, math.ceil(OUTLIERS * present)))
    scores, strangest = (
        part.tolist() for part in strangeness(collection.rows[:present]).topk(count)
    )
    return Lists(
        rows("to_label", _to_label(collection, head, budget, checks)),
        rows("suspect_labels", _suspects(collection, head)),
        rows("duplicates", _duplicates(collection)),
        rows("outliers", list(zip(strangest, scores, strict=True))),
    )


def _to_label(
    collection: Collection, head: Head, budget: int, checks: int | None
) -> list[tuple[Any, ...]]:
    offered = torch.from_numpy(collection.offered())
    features, labels = collection.features[:, offered], collection.labels[offered]
    present = offered[offered < len(collection.images)].tolist()
    order = draw_order(collection.digests[index] for index in present)
    found = offer(head, features, labels, collection.classes, order, budget, checks)
    chosen = zip(offered[found.chosen].tolist(), found.gains.tolist(), strict=True)
    drawn = [(index, "", 0.0, True) for index in offered[found.checks].tolist()]
    return [*((index, "", gain, False) for index, gain in chosen), *drawn]


def _suspects(collection: Collection, head: Head) -> list[tuple[Any, ...]]:
    indices, classes = torch.nonzero(collection.labels >= 0)[:, 0], collection.classes
    if not len(indices):
        return []
    features, labels = collection.features[:, indices], collection.labels[indices]
    likeliest, scores = suspects(head, features, labels, classes)
    given, said = (
        labels_for(x, classes.names).tolist() for x in (classes.targets(labels), likeliest)
    )
    entries = zip(indices.tolist(), given, said, scores.tolist(), strict=True)
    found = [e for e in entries if e[1] != e[2] and e[0] < len(collection.images)]
    return sorted(found, key=lambda entry: -entry[3])


def _duplicates(collection: Collection) -> list[tuple[Any, ...]]:
    """Groups that span splits or labels come first, and then the most alike."""

    def marks(group: Group) -> list[bool]:
        kinds = (map(collection.split, group), (collection.names[index] for index in group))
        return [len(set(kind) - {""}) > 1 for kind in kinds]

    groups = list(map(dict, collection.remember("copies", lambda: _copies(collection))))
    groups.sort(key=lambda group: (-any(marks(group)), -sorted(group.values())[-2]))
    return [
        (index, number, score, collection.names[index], collection.split(index), *marked, not place)
        for number, (group, marked) in enumerate(zip(groups, map(marks, groups), strict=True), 1)
        for place, (index, score) in enumerate(group.items())
    ]


def _copies(collection: Collection) -> list[list[tuple[int, float]]]:
    def shrunk(picture: Picture) -> tuple[np.ndarray, int]:
        return thumbnail(picture), min(size_of(picture))

    def area(index: int) -> int:
        return math.prod(size_of(collection.images.picture(index)))

    count, task = len(collection.images), "Looking for copies"
    pixels, sides = np.empty((count, RGB, SIDE, SIDE), np.uint8), np.empty(count, int)
    for row, found in read_each(collection.drafts, shrunk, "error", torch.get_num_threads(), task):
        pixels[row], sides[row] = found
    thumbnails = Thumbnails(torch.from_numpy(pixels), torch.from_numpy(sides))
    return [list(group.items()) for group in find_copies(collection.rows[:count], thumbnails, area)]

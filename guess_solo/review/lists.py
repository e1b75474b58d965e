"""The four lists of a review, each with its worst or most useful row first."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from guess_solo.evaluation.features import Features
from guess_solo.review.choosing import choose
from guess_solo.review.copies import Group, find_copies
from guess_solo.review.outliers import strangeness
from guess_solo.review.subject import Subject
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
    "to_label": ("path", "label", "score"),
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


def lists_of(subject: Subject, budget: int) -> Lists:
    def rows(name: str, entries: list[tuple[Any, ...]]) -> list[Row]:
        named = (dict(zip(COLUMNS[name], entry, strict=True)) for entry in entries)
        return [
            r | {"path": subject.paths[r["path"]], "score": round(r["score"], 6)} for r in named
        ]

    offered = torch.from_numpy(np.flatnonzero(~subject.is_held_out))
    places, found = choose(subject.rows[offered], subject.labels[offered], budget)
    chosen, gains = offered[places].tolist(), found.tolist()
    count = min(len(subject.rows), max(MIN_OUTLIERS, math.ceil(OUTLIERS * len(subject.rows))))
    scores, strangest = (part.tolist() for part in strangeness(subject.rows).topk(count))
    return Lists(
        rows("to_label", [(index, "", gain) for index, gain in zip(chosen, gains, strict=True)]),
        rows("suspect_labels", _suspects(subject)),
        rows("duplicates", _duplicates(subject)),
        rows("outliers", list(zip(strangest, scores, strict=True))),
    )


def _suspects(subject: Subject) -> list[tuple[Any, ...]]:
    indices, classes = torch.nonzero(subject.labels >= 0)[:, 0], subject.images.classes
    if not len(indices):
        return []
    known = Features(subject.rows[indices], subject.labels[indices])
    columns = (part.tolist() for part in (indices, known.labels, *suspects(known)))
    found = [
        (index, classes[label], classes[likeliest], score)
        for index, label, likeliest, score in zip(*columns, strict=True)
        if likeliest != label
    ]
    return sorted(found, key=lambda entry: -entry[3])


def _duplicates(subject: Subject) -> list[tuple[Any, ...]]:
    """Groups that span splits or labels come first, and then the most alike."""

    def marks(group: Group) -> list[bool]:
        kinds = (map(subject.split, group), (subject.names[index] for index in group))
        return [len(set(kind) - {""}) > 1 for kind in kinds]

    groups = find_copies(subject.rows, subject.thumbnails, subject.area)
    groups.sort(key=lambda group: (-any(marks(group)), -sorted(group.values())[-2]))
    return [
        (index, number, score, subject.names[index], subject.split(index), *marked, not place)
        for number, (group, marked) in enumerate(zip(groups, map(marks, groups), strict=True), 1)
        for place, (index, score) in enumerate(group.items())
    ]

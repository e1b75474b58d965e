"""From labels to classes. A label may name several, as `miner;rust` does."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

SEPARATOR = ";"
_ADVICE = "Give images that show nothing a class too, such as healthy."
NO_CLASS = f"has 0 for every class. {_ADVICE}"
UNUSABLE_FLAGS = f"has 0 for every class, or a flag that is neither 0 nor 1. {_ADVICE}"


def classes_of(label: str) -> list[str]:
    return list(filter(None, map(str.strip, label.split(SEPARATOR))))


def label_of(classes: Iterable[str]) -> str:
    """The same text for the same classes, in whatever order they come."""
    return SEPARATOR.join(sorted(set(classes)))


def as_lists(rows: list[list[Any]]) -> list[list[Any] | None]:
    """Each image's classes, or None if it has no label. Unusable flags give an empty list."""
    filled = [[x for x in row if not _is_blank(x)] for row in rows]
    if not _are_flags([row for row, values in zip(rows, filled, strict=True) if values]):
        return [values or None for values in filled]
    return [
        [k for k, flag in enumerate(row) if flag and row == values] if values else None
        for row, values in zip(rows, filled, strict=True)
    ]


def _are_flags(rows: list[list[Any]]) -> bool:
    """Whether rows hold a 0 or 1 for each class, unlike the numbers of classes padded with -1."""
    others = [x for row in rows for x in row if x not in (0, 1)]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) == 1 or not all(map(_is_blank, others)):
        return False
    return not others or any(row.count(flag) > 1 for row in rows for flag in (0, 1))


def _is_blank(value: Any) -> bool:
    return value in (None, -1, "") or (isinstance(value, float) and math.isnan(value))


@dataclass(frozen=True)
class Classes:
    """The classes that some distinct labels name."""

    names: list[str]
    members: Tensor
    """Labels x classes: whether the label names the class."""

    @classmethod
    def of(cls, labels: Sequence[str], literal: bool = False, first: Sequence[str] = ()) -> Self:
        """The classes of `labels`, after those of `first`. A `literal` label is one class."""
        parts = [[label] if literal else classes_of(label) or [label] for label in labels]
        found = [name for part in parts for name in part]
        names = list(
            dict.fromkeys([*first, *(sorted(found) if len(found) > len(parts) else found)])
        )
        columns = {name: column for column, name in enumerate(names)}
        members = torch.zeros(len(labels), len(names), dtype=torch.bool)
        for row, part in enumerate(parts):
            members[row, [columns[name] for name in part]] = True
        return cls(names, members)

    @property
    def is_multilabel(self) -> bool:
        return bool((self.members.sum(dim=1) > 1).any())

    def targets(self, labels: np.ndarray | Tensor) -> Tensor:
        """N x classes truth values, for the numbers of N labels."""
        return self.members[torch.as_tensor(labels)]

    def counts(self, labels: np.ndarray) -> dict[str, int]:
        """Each class's number of images. A negative label is none."""
        return self.totals(np.bincount(labels[labels >= 0], minlength=len(self.members)))

    def totals(self, counts: Iterable[int]) -> dict[str, int]:
        """Each class's number of images, from each label's."""
        totals = np.fromiter(counts, int) @ self.members.numpy()
        return dict(zip(self.names, totals.tolist(), strict=True))


def labels_for(chosen: Tensor, names: Sequence[str]) -> np.ndarray:
    """The label of each row of ... x classes truth values."""
    rows = chosen.flatten(0, -2).numpy()
    packed = np.packbits(rows, axis=1)  # As one value each, a million rows sort in a moment.
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    labels = np.array([label_of(itertools.compress(names, row)) for row in rows[firsts]])
    return labels[places].reshape(chosen.shape[:-1])

"""From labels to classes. A label may name several, as `miner;rust` does."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

SEPARATOR = ";"


def classes_of(label: str) -> list[str]:
    return list(filter(None, map(str.strip, label.split(SEPARATOR))))


def label_of(classes: Iterable[str]) -> str:
    """The same text for the same classes, in whatever order they come."""
    return SEPARATOR.join(sorted(set(classes)))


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
        if len(found) > len(parts):  # Some label has several classes, so the labels give no order.
            found.sort()
        names = list(dict.fromkeys([*first, *found]))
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

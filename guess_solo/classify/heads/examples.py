"""Labelled features, and the ways in which some are left out to be scored.

No result depends on the order of the images, so every command gives the same figure for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from guess_solo.classify.heads.folds import assign_groups
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.series import components, find_series, split_long_series
from guess_solo.classify.heads.verdict import Folds
from guess_solo.data.classes import Classes
from guess_solo.features.encoder import undescribed

CHECK_FOLDS, CHECK_FOLDS_OF_MANY, MANY_LABELS = 10, 2, 2000
MAX_LABELS_FOR_SERIES = 20_000
"""Among more labels than this, looking for series would take longer than the fit."""
PER_IMAGE = ("labels", "is_check", "keys", "copies", "neighbourhoods", "groups", "is_unseen")


class OutOfFold(NamedTuple):
    """Labelled images, each answered by a head that has not seen its label."""

    logits: Tensor
    """Blocks x N x classes."""
    truth: Tensor


@dataclass(frozen=True)
class Examples:
    features: Tensor
    """Blocks x N x D."""
    labels: np.ndarray
    classes: Classes
    is_check: np.ndarray
    keys: np.ndarray
    copies: np.ndarray
    """A number for each picture, which its copies share."""
    neighbourhoods: np.ndarray
    """A number that the boxes of one file share, or neighbouring tiles."""
    groups: np.ndarray
    """The name of each image's group, or an empty text."""
    is_unseen: np.ndarray
    """False where the label has trained the network itself, which no fold can undo."""

    @classmethod
    def of(cls, features: Tensor, labels: np.ndarray, classes: Classes, **more: np.ndarray) -> Self:
        """By default, the images are distinct, in no group, and no checks."""
        count = len(labels)
        usual = {
            "is_check": np.zeros(count, bool),
            "keys": np.arange(count),
            "copies": np.arange(count),
            "neighbourhoods": np.arange(count),
            "groups": np.full(count, ""),
            "is_unseen": np.ones(count, bool),
        }
        return cls(features, labels, classes, **usual | more)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def targets(self) -> Tensor:
        return self.classes.targets(self.labels)

    def select(self, rows: np.ndarray) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        columns = {name: getattr(self, name)[rows] for name in PER_IMAGE}
        return replace(self, features=self.features[:, rows], **columns)

    def distinct(self) -> Self:
        """One image of each picture, a check if there is one. The checks come first."""
        order = np.lexsort([self.keys, ~self.is_check])
        firsts = np.unique(self.copies[order], return_index=True)[1]
        return self.select(order[np.sort(firsts)])

    def left_out(self, head: Head) -> OutOfFold:
        """Answer each unseen image by a head that has not seen it.

        The rest of its series stays in the fit, as it does for the images that a check stands for.
        """
        head = replace(head, is_multilabel=self.classes.is_multilabel)
        if (logits := head.leave_one_out(self.features, self.targets)) is not None:
            return OutOfFold(logits[:, self.is_unseen], self.targets[self.is_unseen])
        count = CHECK_FOLDS if len(self) <= MANY_LABELS else CHECK_FOLDS_OF_MANY
        folds = np.where(self.is_unseen, self.is_unseen.cumsum() % count, -1)
        return self.out_of_fold(head, Folds(self.labels, self.classes, folds, folds, True))

    def out_of_fold(self, head: Head, folds: Folds) -> OutOfFold:
        heads = folds.fit(head, self.features)
        return OutOfFold(folds.logits(heads, self.features), folds.truth)

    def score(self, head: Head) -> dict[str, Any]:
        """The cross-validated score of a `head` that is fitted on all these labels."""
        folds = self.folds(head)
        return folds.score(folds.answers(head, self.features))

    def folds(self, head: Head, compared: Sequence[Tensor] = ()) -> Folds:
        """Folds for cross-validation, of whole groups or else of whole series.

        `compared` are other networks' N x D features, which have a say in what a series is.
        """
        return self._folds_by_group() or self.folds_by_series(head, compared)

    def folds_by_series(self, head: Head, compared: Sequence[Tensor] = ()) -> Folds:
        series = self._series(self._order, head, compared)
        folds = Folds.cross_validated(self.labels[self._order], self.classes, series)
        back = self._order.argsort()
        return replace(
            folds,
            labels=self.labels,
            series=series[back],
            folds=np.where(self.is_unseen, folds.folds[back], -1),
            order=self._order,
            groups=self._named_groups,
        )

    def held_out(self, first: int, head: Head, compared: Sequence[Tensor] = ()) -> Folds:
        """One fold of the images from the `first` on. Copies of earlier ones are not scored."""
        rows = np.arange(first, len(self))
        # Between folds a true series would give away its class, so only here may it be cut up.
        series = split_long_series(self._series(rows, head, compared), self.labels[rows])
        is_new_group = ~np.isin(self.groups[rows], self.groups[:first])
        return replace(
            Folds.held_out(self.labels, self.classes, series),
            groups=self.groups if (self.groups[rows] != "").any() else None,
            is_by_group=bool(is_new_group.all() and (self.groups != "").all()),
            is_unscored=np.isin(self.copies, self.copies[:first]),
        )

    def _folds_by_group(self) -> Folds | None:
        """None if most images could not be scored, as when each group is of one class."""
        if self._named_groups is None:
            return None
        folds = assign_groups(self.groups)
        truth, is_unscored = self.targets.numpy(), ~self.is_unseen
        for fold in np.unique(folds):
            is_own = folds == fold
            is_unknown = (truth & ~truth[~is_own].any(axis=0)).any(axis=1)
            is_unscored |= is_own & (is_unknown | np.isin(self.copies, self.copies[~is_own]))
        if 2 * is_unscored.sum() > len(self):
            return None
        return Folds(
            self.labels,
            self.classes,
            series=np.unique(self.groups, return_inverse=True)[1],
            folds=folds,
            is_cross_validated=True,
            order=self._order,
            groups=self.groups,
            is_by_group=True,
            is_unscored=is_unscored,
        )

    def _series(self, rows: np.ndarray, head: Head, compared: Sequence[Tensor]) -> np.ndarray:
        """A number for each of the `rows`, which copies, neighbours and similar images share."""
        links = [_first_alike(self.copies[rows]), _first_alike(self.neighbourhoods[rows])]
        if len(rows) <= MAX_LABELS_FOR_SERIES:
            own = self.features[0]
            views = [own, undescribed(own, head.groups)] if head.groups else [own]
            views = [view[rows] for view in (*views, *compared)]
            series = find_series(views, self.labels[rows], bool(head.groups))
            links.append(_first_alike(series))
        starts = np.tile(np.arange(len(rows)), len(links))
        return components(starts, np.concatenate(links), len(rows))

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.keys, kind="stable")

    @property
    def _named_groups(self) -> np.ndarray | None:
        return self.groups if (self.groups != "").any() else None


def _first_alike(numbers: np.ndarray) -> np.ndarray:
    """For each entry, the index of the first that has its number."""
    _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    return firsts[places]

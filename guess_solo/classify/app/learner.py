"""The head that is fitted anew after each answer, and what it makes of the other images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.ridge import image_weights
from guess_solo.classify.heads.trust import Examples, Trust
from guess_solo.classify.review.choosing import draw_order, kept_for_checks
from guess_solo.classify.review.collection import Collection
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import UNLABELLED

POOL = 20_000
"""The most images that are scored after each answer. Others take their place as they run out."""
MAX_FITTED = 600
"""The most labels that the proposals are fitted on. Predictions come from all."""
MAX_ERROR = 0.05


@dataclass(frozen=True)
class Fit:
    """One state of the labels. Images are named by their numbers in the collection."""

    labels: Tensor
    """For each image its label's number, or `UNLABELLED`."""
    classes: Classes
    is_check: np.ndarray
    is_open: Tensor
    """Whether each image may still be offered."""
    pool: Tensor
    head: Head | None = None
    answers: Answers | None = None
    """The head's answers for the `pool`, once there are two classes."""

    @cached_property
    def labelled(self) -> Tensor:
        return torch.nonzero(self.labels >= 0)[:, 0]

    @cached_property
    def targets(self) -> Tensor:
        return self.classes.targets(self.labels[self.labelled])


class Learner:
    """Fits a kind of `head` on whatever labels a `collection` has been given so far.

    Attributes:
        order: The images that may be labelled, in the order in which they are drawn as checks.
        is_kept: Whether each is kept for that, and so is not proposed while there are others.
    """

    def __init__(self, collection: Collection, head: Head) -> None:
        self.collection, self.head, count = collection, head, len(collection.images)
        allowed = torch.from_numpy(np.flatnonzero(~collection.is_held_out))
        self.order = allowed[draw_order(collection.digests[k] for k in allowed.tolist())]
        self.is_kept = torch.zeros(count, dtype=torch.bool)
        self.is_kept[kept_for_checks(self.order)] = True
        self._pool, self._vectors = allowed[:0], torch.empty(0)
        self._others: dict[int, Tensor] = {}

    def fit(self, entries: Mapping[int, Entry]) -> Fit:
        count, is_held_out = len(self.is_kept), self.collection.is_held_out
        given = {
            k: e for k, e in entries.items() if e.label and not e.excluded and not is_held_out[k]
        }
        names = {name: k for k, name in enumerate(sorted({e.label for e in given.values()}))}
        labels, is_check = torch.full((count,), UNLABELLED), np.zeros(count, bool)
        labels[list(given)] = torch.tensor(
            [names[e.label] for e in given.values()], dtype=torch.long
        )
        is_check[list(given)] = [entry.random for entry in given.values()]
        is_open = torch.from_numpy(~is_held_out)
        is_open[[k for k, entry in entries.items() if entry.label or entry.excluded]] = False

        self._renew_pool(is_open)
        fit = Fit(labels, Classes.of(list(names)), is_check, is_open, self._pool)
        if len(fit.classes.names) < 2:
            return fit
        rows, generator = torch.arange(len(fit.labelled)), torch.Generator().manual_seed(0)
        if len(rows) > MAX_FITTED:
            rows = image_weights(fit.targets).multinomial(MAX_FITTED, generator=generator)
        head = self.head_for(fit).fit(self.features(fit.labelled[rows]), fit.targets[rows])
        return replace(
            fit, head=head, answers=Answers.of(_logits(head, self._vectors), head.is_multilabel)
        )

    def head_for(self, fit: Fit) -> Head:
        return replace(self.head, is_multilabel=fit.classes.is_multilabel)

    def features(self, images: Tensor) -> Tensor:
        """The features of these images, as blocks x len(`images`) x D."""
        pool, vectors = self._pool, self._vectors
        places = torch.searchsorted(pool, images).clamp(max=len(pool) - 1)
        found, outside = vectors[:, places], torch.nonzero(pool[places] != images)[:, 0].tolist()
        if new := sorted({int(images[row]) for row in outside} - self._others.keys()):
            self._others |= zip(
                new, self.collection.features[torch.tensor(new)].unbind(1), strict=True
            )
        for row in outside:
            found[:, row] = self._others[int(images[row])]
        return found

    def standing(self, fit: Fit) -> dict[str, Any]:
        """How good the classifier is. It takes dozens of fits, so it is asked for by itself."""
        if not fit.head or not fit.answers:
            return {}
        labels, is_check = fit.labels[fit.labelled].numpy(), fit.is_check[fit.labelled.numpy()]
        examples = Examples(self.features(fit.labelled), labels, fit.classes, is_check)
        trust = Trust.of_checks(self.head, examples)
        error = trust.checks.error_rate(int((~is_check).sum()), int(fit.is_open.sum()))
        cut, confidence = trust.checks.cut_for_errors(MAX_ERROR), trust.calibration(fit.answers)
        is_accepted = confidence[fit.is_open[fit.pool]] >= cut.least
        return {
            "checks": len(trust.checks),
            "error": error and error._asdict(),
            "accepted": 100 * float(is_accepted.sum()) / max(1, len(is_accepted)),
            "missing": cut.missing,
            "curve": learning_curve(
                examples.folds(self.head), self.head, examples.features, is_check
            ),
        }

    def _renew_pool(self, is_open: Tensor) -> None:
        left = int(is_open[self._pool].sum())
        if len(self._pool) and (left > POOL // 10 or left == is_open.sum()):
            return
        ranked = self.order[(~is_open[self.order]).byte().argsort(stable=True)]
        pool = ranked[:POOL].sort().values
        self._pool, self._vectors = pool, self.collection.features[pool]


def _logits(head: Head, features: Tensor) -> Tensor:
    """As `head.logits`, without a standardised copy of all the features."""
    assert head.fitted
    mean, deviation, weight, bias = head.fitted
    scaled = weight / deviation
    return features @ scaled.mT + (bias.mT - mean @ scaled.mT)

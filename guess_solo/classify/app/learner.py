"""The head that is fitted anew after each answer, and what it makes of the other images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ridge import image_weights, weighted_sample
from guess_solo.classify.review.choosing import Draw
from guess_solo.classify.review.collection import Collection
from guess_solo.classify.review.drawing import Drawing
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import UNLABELLED
from guess_solo.features.neighbours import sample_of

POOL = 20_000
"""The most images that are scored after each answer. Others take their place as they run out."""
MAX_FITTED = 600
"""The most labels that the proposals are fitted on. Predictions come from all."""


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
    draw: Draw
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
        drawing: Where its checks come from. There is none until all images are embedded.
    """

    def __init__(self, collection: Collection, head: Head, drawing: Drawing | None) -> None:
        self.collection, self.head, self.drawing = collection, head, drawing
        allowed = torch.from_numpy(np.flatnonzero(~collection.is_held_out))
        self._shuffled = sample_of(allowed, len(allowed))
        self._pool = allowed[:0]
        self._pool_features = torch.empty(0)
        self._features_outside_pool: dict[int, Tensor] = {}

    def fit(self, entries: Mapping[int, Entry]) -> Fit:
        """Fit the head on the sheet's `entries`, by image, and answer for the pool."""
        is_held_out = self.collection.is_held_out
        given = {
            image: entry
            for image, entry in entries.items()
            if entry.label and not entry.excluded and not is_held_out[image]
        }
        names = sorted({entry.label for entry in given.values()})
        numbers = {name: number for number, name in enumerate(names)}
        labels = np.full(len(is_held_out), UNLABELLED)
        is_check = np.zeros(len(is_held_out), bool)
        for image, entry in given.items():
            labels[image] = numbers[entry.label]
            is_check[image] = entry.random
        is_open = torch.from_numpy(~is_held_out)
        settled = [image for image, entry in entries.items() if entry.label or entry.excluded]
        is_open[settled] = False

        self._renew_pool(is_open)
        draw = Draw(self._pool[:0], self._pool[:0], 0)
        if self.drawing:
            draw = self.drawing.next(labels >= 0, is_check, ~is_open.numpy())
        fit = Fit(torch.from_numpy(labels), Classes.of(names), is_check, is_open, self._pool, draw)
        if len(fit.classes.names) < 2:
            return fit
        head = self._fitted(fit, fit.labelled, fit.targets)
        answers = head.answers(self._pool_features)
        return replace(fit, head=head, answers=answers)

    def head_for(self, fit: Fit) -> Head:
        return replace(self.head, is_multilabel=fit.classes.is_multilabel)

    def features(self, images: Tensor) -> Tensor:
        """The features of these images, as blocks x len(`images`) x D."""
        pool, vectors = self._pool, self._pool_features
        places = torch.searchsorted(pool, images).clamp(max=len(pool) - 1)
        features = vectors[:, places]
        outside = torch.nonzero(pool[places] != images)[:, 0].tolist()
        cache = self._features_outside_pool
        uncached = sorted({int(images[row]) for row in outside} - cache.keys())
        if uncached:
            loaded = self.collection.features[torch.tensor(uncached)]
            cache.update(zip(uncached, loaded.unbind(dim=1), strict=True))
        for row in outside:
            features[:, row] = cache[int(images[row])]
        return features

    def relabelled(self, fit: Fit) -> Collection:
        return replace(
            self.collection, labels=fit.labels, classes=fit.classes, is_check=fit.is_check
        )

    def examples(self, fit: Fit) -> Examples:
        return self.relabelled(fit).examples(self.features(fit.labelled))

    def all_answers(self, fit: Fit, examples: Examples) -> Answers:
        """What `predict` would answer for every image, by a head on all the labels."""
        head = self.head_for(fit).fit(examples.features, examples.targets)
        is_in_pool = len(self._pool) == len(fit.labels)
        parts = [self._pool_features] if is_in_pool else self.collection.features.parts()
        logits = torch.cat([head.logits(part) for part in parts], dim=1)
        outside = torch.arange(logits.shape[1], len(fit.labels))  # Labelled, and from elsewhere.
        if len(outside):
            logits = torch.cat([logits, head.logits(self.features(outside))], dim=1)
        return Answers.of(logits, head.is_multilabel)

    def beliefs(self, fit: Fit, image: int) -> Tensor | None:
        """An image's probabilities, by a head that has not seen its label."""
        head, is_other = fit.head, fit.labelled != image
        if head and not is_other.all():
            head = self._fitted(fit, fit.labelled[is_other], fit.targets[is_other])
        return head.predict_proba(self.features(torch.tensor([image])))[0] if head else None

    def _fitted(self, fit: Fit, images: Tensor, targets: Tensor) -> Head:
        rows = torch.arange(len(images))
        if len(rows) > MAX_FITTED:
            rows = weighted_sample(image_weights(targets), MAX_FITTED)
        return self.head_for(fit).fit(self.features(images[rows]), targets[rows])

    def _renew_pool(self, is_open: Tensor) -> None:
        """Refill the pool, open images first, once it runs low and others are waiting."""
        left = int(is_open[self._pool].sum())
        if len(self._pool) and (left > POOL // 10 or left == is_open.sum()):
            return
        open_first = self._shuffled[(~is_open[self._shuffled]).byte().argsort(stable=True)]
        pool = open_first[:POOL].sort().values
        self._pool, self._pool_features = pool, self.collection.features[pool]

"""Learns from the points among the labels where subjects are, and says so for other images."""

import contextlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.classify.close_ups import CloseUp, Overview, as_rows, with_close_ups, zoomed
from guess_solo.classify.heads.coverage import keys_of
from guess_solo.classify.heads.folds import assign_folds
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.patch_head import PatchHead, near_clicks, peaks
from guess_solo.classify.heads.series import find_series
from guess_solo.data.boxes import Box, Point
from guess_solo.data.classes import Classes, classes_of
from guess_solo.data.cropping import extent_of
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import size_of
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.reading import read_each
from guess_solo.data.sources.memory import Pixels
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder, Features, Identity, SavedFeatures, frozen
from guess_solo.models.projection import rounded

MAX_CLICKED, MIN_GROUND = 200, 8
"""The most clicked images that teach. As many without a subject join them, or at least a few."""
AT_CLICKS = " at the clicks"


class Taught(NamedTuple):
    """What the points of some labels have taught."""

    patch_head: PatchHead
    encoder: Encoder
    """It gives each image's features with those of its close-up."""
    saved: SavedFeatures
    """For the images that taught, two close-ups. One is where a patch head looks that has not seen
    the image. The other is at its clicks, under a part's name that ends in `AT_CLICKS`."""

    def embed(self, images: ImageSet) -> Features:
        """Labelled images' features, in the two views that `head_for` takes."""
        [part] = self.encoder.parts
        when_new = self.encoder.embed(images, self.saved)
        at_clicks = {**self.saved.parts.get(part, {}), **self.saved.parts.get(part + AT_CLICKS, {})}
        learnt = self.encoder.embed(when_new.images, self.saved._replace(parts={part: at_clicks}))
        return replace(when_new, vectors=torch.cat([when_new.vectors, learnt.vectors], dim=2))

    def head_for(self, head: Head) -> Head:
        return replace(head, groups=self.encoder.groups, has_two_views=True)


def has_points(images: ImageSet) -> bool:
    return bool(images.table and any(images.table.rows[row].points for row in images.rows))


def classes_without_points(images: ImageSet) -> list[str]:
    assert images.table
    rows = [images.table.rows[row] for row in images.rows]
    named = {name for row in rows for name in classes_of(row.label)}
    return sorted(named - {name for row in rows if row.points for name in classes_of(row.label)})


def can_learn_from_points(encoder: Encoder) -> bool:
    return bool(encoder.groups) and len(encoder.networks) == 1


def teach(encoder: Encoder, features: Features, classes: Classes) -> Taught | None:
    """Fit a patch head on the points of labelled images. None if there are none to learn from."""
    lesson = Lesson.of(encoder, features, classes)
    if not lesson:
        return None
    head, taught = lesson.fit(), lesson.features
    heat = head.heat(lesson.patches)
    at_clicks = near_clicks(heat, lesson.clicks)
    series = find_series([taught.vectors[0]], taught.images.labels, is_described=True)
    folds = assign_folds(series, taught.images.labels)
    for fold in np.unique(folds[folds >= 0]):
        if lesson.has_clicks(folds != fold):
            heat[folds == fold] = lesson.fit(folds != fold).heat(lesson.patches[folds == fold])

    closer = with_close_ups(encoder.strict(), head)
    [part], saved = closer.parts, {}
    views = {part: heat, part + AT_CLICKS: at_clicks}
    close_ups = _close_ups(encoder, taught.images, torch.stack([peaks(heat), peaks(at_clicks)], 1))
    for (name, maps), close in zip(views.items(), close_ups.unbind(dim=1), strict=True):
        rows = closer.packed(part, as_rows(taught.vectors[0], close, maps).numpy())
        saved[name] = dict(zip(taught.digests, rows, strict=True))
    return Taught(head, closer, SavedFeatures(parts=saved))


class Lesson(NamedTuple):
    """What a patch head learns from: clicked images, and some of the classes without a click."""

    features: Features
    patches: Tensor
    clicks: list[Tensor]
    targets: Tensor

    @classmethod
    def of(cls, encoder: Encoder, features: Features, classes: Classes) -> "Lesson | None":
        images = features.images
        if not can_learn_from_points(encoder) or not has_points(images):
            return None
        clicks = [_clicks(encoder, images, index) for index in range(len(images))]
        is_clicked = np.array([len(own) > 0 for own in clicks])
        if not is_clicked.any():
            return None
        targets = classes.targets(images.labels)
        is_ground = ~targets[:, targets[is_clicked].any(dim=0)].any(dim=1).numpy()

        order = _classes_in_turn(images.labels, keys_of(features.digests))
        clicked = order[is_clicked[order]][:MAX_CLICKED]
        ground = order[is_ground[order]][: max(MIN_GROUND, len(clicked))]
        rows = np.concatenate([clicked, ground])
        chosen = features.select(rows)
        patches = patches_in(encoder, chosen.images)
        return cls(chosen, patches, [clicks[row] for row in rows], targets[rows])

    def has_clicks(self, is_kept: np.ndarray) -> bool:
        return any(len(self.clicks[row]) for row in np.flatnonzero(is_kept))

    def fit(self, is_kept: np.ndarray | None = None) -> PatchHead:
        rows = np.arange(len(self.clicks)) if is_kept is None else np.flatnonzero(is_kept)
        clicks = [self.clicks[row] for row in rows]
        return PatchHead.fit(self.patches[rows], clicks, self.targets[rows])


def _classes_in_turn(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """An order with one image of each label, then another, and so on. It goes by their content."""
    by_label = np.lexsort([keys, labels])
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_label], labels[by_label])
    return by_label[turns.argsort(kind="stable")]


def _clicks(encoder: Encoder, images: ImageSet, index: int) -> Tensor:
    """K x 2: an image's points, as shares of the way across and down what the encoder sees."""
    assert images.table
    points = images.table.rows[images.rows[index]].points
    if not points:
        return torch.zeros(0, 2)
    seen = seen_part(encoder, images, index)
    return torch.tensor([seen.shares_of(p) for p in points if seen.contains(*p)]).view(-1, 2)


def seen_part(encoder: Encoder, images: ImageSet, index: int) -> Box:
    """The pixels of an image's file that the encoder sees."""
    if images.has_files:
        extent = extent_of(images.source.name(images.rows[index]))
    else:
        extent = Box(0, 0, *size_of(images.picture(index)))
    return encoder.preprocessing.kept_of(extent)


def points_at(encoder: Encoder, images: ImageSet, shares: Tensor) -> list[Point | None]:
    """The pixels that lie N x 2 `shares` of the way across and down what the encoder sees."""
    points: list[Point | None] = [None] * len(images)
    for index, (across, down) in enumerate(shares.tolist()):
        with contextlib.suppress(InputError):  # Its file has gone since it was embedded.
            points[index] = seen_part(encoder, images, index).point_at(across, down)
    return points


class _Patches(Overview):
    def forward(self, images: Tensor) -> Any:
        return rounded(self.unrounded(images).flatten(1))

    def unrounded(self, images: Tensor) -> Tensor:
        return self.patches(super().forward(images))


@torch.no_grad()
def patches_in(encoder: Encoder, images: ImageSet) -> Tensor:
    """A few images' N x H x W x C patches. The store keeps them for the next fit."""
    described: Any = encoder.networks[0]
    network, steps = _Patches(described, encoder.preprocessing), zoomed(encoder.preprocessing)
    reader = _side_encoder(encoder, "patches", network, steps)
    rows = reader.embed(images).vectors[0]

    def measure() -> Any:
        frozen(network, encoder.runtime.device)
        blank = torch.zeros(1, *steps.shape, device=encoder.runtime.device)
        return network.unrounded(blank).shape[1:]

    assert encoder.store
    shape = encoder.store.remember("patch shape", reader.parts[0].encode(), measure)
    return rows.unflatten(1, shape)


def _close_ups(encoder: Encoder, images: ImageSet, centres: Tensor) -> Tensor:
    """N x K x D features of close-ups at N x K x 2 `centres`. The store keeps them for a refit."""
    described: Any = encoder.networks[0]
    close_up = CloseUp(described, encoder.preprocessing.crop)
    larger, parts = replace(encoder, preprocessing=zoomed(encoder.preprocessing)), []
    drafts, frame = larger.drafts(images), larger.preprocessing.framed
    for index, framed in read_each(drafts, frame, "error", encoder.runtime.threads):
        pixels = torch.from_numpy(framed.copy()).permute(2, 0, 1)[None]
        copies = pixels.expand(centres.shape[1], -1, -1, -1)
        parts.append(close_up.cut(copies, centres[index]).permute(0, 2, 3, 1).numpy())
    steps = replace(encoder.preprocessing, resize=close_up.cut_size, crop=close_up.cut_size)
    cut = ImageSet.of(Pixels(np.concatenate(parts)))
    reader = _side_encoder(encoder, "parts", close_up, steps)
    return reader.embed(cut).vectors[0].unflatten(0, centres.shape[:2])


def _side_encoder(encoder: Encoder, name: str, network: nn.Module, steps: Preprocessing) -> Encoder:
    """An encoder of a `network` that is made of the run's, for images that it has read before."""
    part = f"{name} of {encoder.parts[0]}"
    identity = Identity([[part]], encoder.fingerprints, (), is_plain=True, rounded=[part])
    return replace(encoder.strict(), networks=[network], preprocessing=steps, known=identity)

"""Learns from the points among the labels where subjects are, and says so for other images."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.classify.close_ups import CloseUp, as_rows, patches_of, with_close_ups, zoomed
from guess_solo.classify.heads.coverage import keys_of
from guess_solo.classify.heads.folds import assign_folds
from guess_solo.classify.heads.patch_head import PatchHead, peaks
from guess_solo.classify.heads.series import find_series
from guess_solo.data.boxes import Box, Point
from guess_solo.data.classes import Classes
from guess_solo.data.cropping import extent_of
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import size_of
from guess_solo.data.reading import read_each
from guess_solo.data.sources.memory import Pixels
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder, Features, Identity, SavedFeatures, frozen
from guess_solo.models.descriptors import Described
from guess_solo.models.grids import with_grids
from guess_solo.models.projection import rounded

MAX_CLICKED, MIN_GROUND = 200, 8
"""The most clicked images that teach. As many without a subject join them, or at least a few."""


class Taught(NamedTuple):
    head: PatchHead
    encoder: Encoder
    """It gives each image's features with those of its close-up."""
    saved: SavedFeatures
    """Embed with these. The images that taught have close-ups by a head that has not seen them."""


def has_points(images: ImageSet) -> bool:
    return bool(images.table and any(images.table.rows[row].points for row in images.rows))


def can_learn_from_points(encoder: Encoder) -> bool:
    return bool(encoder.groups) and len(encoder.networks) == 1


def teach(encoder: Encoder, features: Features, classes: Classes) -> Taught | None:
    """Fit a patch head on the points of labelled images. None if there are none to learn from."""
    lesson = Lesson.of(encoder, features, classes)
    if not lesson:
        return None
    head, taught = lesson.fit(), lesson.features
    heat = head.heat(lesson.patches)
    series = find_series([taught.vectors[0]], taught.images.labels, is_described=True)
    folds = assign_folds(series, taught.images.labels)
    for fold in np.unique(folds[folds >= 0]):
        if lesson.has_clicks(folds != fold):
            heat[folds == fold] = lesson.fit(folds != fold).heat(lesson.patches[folds == fold])

    closer = with_close_ups(encoder, head)
    [part], close = closer.parts, _close_ups(encoder, taught.images, peaks(heat))
    rows = closer.packed(part, as_rows(taught.vectors[0], close, heat).numpy())
    saved = SavedFeatures(parts={part: dict(zip(taught.digests, rows, strict=True))})
    return Taught(head, closer, saved)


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


class _Patches(nn.Module):
    def __init__(self, described: Described) -> None:
        super().__init__()
        self.described = described

    def forward(self, images: Tensor) -> Tensor:
        return rounded(self.unrounded(images).flatten(1))

    def unrounded(self, images: Tensor) -> Tensor:
        grids = with_grids(self.described.network, images)
        with torch.autocast(images.device.type, enabled=False):
            return patches_of(self.described, grids)


@torch.no_grad()
def patches_in(encoder: Encoder, images: ImageSet) -> Tensor:
    """A few images' N x H x W x C patches. The store keeps them for the next fit."""
    reader = _side_encoder(encoder, "patches", _Patches)
    rows = reader.embed(images).vectors[0]
    device, [network] = encoder.runtime.device, reader.networks

    def measure() -> Any:
        blank = torch.zeros(1, *encoder.preprocessing.shape, device=device)
        return frozen(network, device).unrounded(blank).shape[1:]  # type: ignore[operator]

    assert encoder.store
    shape = encoder.store.remember("patch shape", reader.parts[0].encode(), measure)
    return rows.unflatten(1, shape)


def _close_ups(encoder: Encoder, images: ImageSet, centres: Tensor) -> Tensor:
    """The features of each image's close-up. The store knows those that have not moved."""
    size = encoder.preprocessing.crop
    reader = _side_encoder(encoder, "parts", lambda described: CloseUp(described, size))
    close_up: Any = reader.networks[0]
    larger, parts = replace(encoder, preprocessing=zoomed(encoder.preprocessing)), []
    drafts, frame = larger.drafts(images), larger.preprocessing.framed
    for index, framed in read_each(drafts, frame, "error", encoder.runtime.threads):
        pixels = torch.from_numpy(framed.copy()).permute(2, 0, 1)[None]
        parts.append(close_up.cut(pixels, centres[index, None])[0].permute(1, 2, 0).numpy())
    steps = replace(encoder.preprocessing, resize=close_up.cut_size, crop=close_up.cut_size)
    cut = ImageSet.of(Pixels(np.stack(parts)))
    return replace(reader, preprocessing=steps).embed(cut).vectors[0]


def _side_encoder(encoder: Encoder, name: str, build: Callable[[Any], nn.Module]) -> Encoder:
    """An encoder of what `build` makes of the run's network, for images that it has read before."""
    part = f"{name} of {encoder.parts[0]}"
    identity = Identity([[part]], encoder.fingerprints, (), is_plain=True, rounded=[part])
    return replace(encoder.strict(), networks=[build(encoder.networks[0])], known=identity)

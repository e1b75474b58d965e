"""Draws the few labelled images of few-shot evaluation, and those that they are to classify."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from guess_solo.config.data import Data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.overlap import shared_images, shared_orbits
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import labelled_only, load_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.splits import listed_splits

log = logging.getLogger(__name__)

RESAMPLES = 10


class Episode(NamedTuple):
    shots: np.ndarray
    """Classes x labels: rows of the known images. Fewer labels are its first columns."""
    queries: np.ndarray


def few_shot_splits(data: Data, from_held_out: bool) -> tuple[ImageSet, ImageSet | None]:
    """The images to draw labels from, and to score on. Without the second, the first is halved."""
    if not from_held_out:
        known, queries = listed_splits(data)
        _check_apart(known, queries, data, "The training and the held-out images")
        return known, queries
    train, held_out = load_splits(data)
    if held_out is None:
        raise InputError(
            "Few-shot evaluation needs orbits that pretraining has not seen. Name some with "
            "--data FOLDER_OR_CSV or data.val_path, or pretrain with data.val_fraction."
        )
    _check_apart(train, held_out, data, "The training and the held-out images")
    return labelled_only(held_out, data), None


def check_unseen(splits: Sequence[ImageSet], data: Data, pretraining: Data) -> None:
    """Refuse labelled orbits that a run has learnt from, as far as its data is still there."""
    if data.dataset != pretraining.dataset or data.given:
        return
    if data.is_published:
        if data.val_fraction not in (None, pretraining.val_fraction):
            raise InputError("This data.val_fraction holds out orbits that pretraining has seen.")
    elif all(map(is_there, pretraining.train_places)):
        seen, _ = load_splits(pretraining.model_copy(update={"val_path": None}))
        for images in splits:
            _check_apart(seen, images, data, "Pretraining and the labelled images")
    else:
        log.warning("%s is gone, so an overlap with it goes unnoticed.", pretraining.train_path)


def _check_apart(first: ImageSet, second: ImageSet, data: Data, both: str) -> None:
    if not data.is_published and (
        shared := shared_orbits(first, second) or shared_images(first, second)
    ):
        raise InputError(f"{both} share {shared}. Few-shot evaluation needs them apart.")


def draw_episodes(known: ImageSet, queries: ImageSet | None, shots: int) -> Iterator[Episode]:
    """The same ones on every call, and for every run."""
    for seed in range(RESAMPLES):
        if queries is None:
            is_offered = known.share_of_each_class(0.5, spare=1, seed=seed)
            asked = np.flatnonzero(~is_offered)
        else:
            is_offered, asked = np.ones(len(known), bool), np.arange(len(queries))
        offered = np.random.default_rng(seed).permutation(np.flatnonzero(is_offered))
        by_class = {k: offered[known.labels[offered] == k] for k in np.unique(known.labels)}
        label, fewest = min(by_class.items(), key=lambda pair: len(pair[1]))
        if len(fewest) < shots:
            place = "half of its held-out orbits" if queries is None else "the training split"
            raise InputError(
                f"{shots} labels a class are asked for, but {known.classes[label]} has "
                f"{len(fewest)} in {place}. Lower --shots."
            )
        yield Episode(np.stack([rows[:shots] for rows in by_class.values()]), asked)

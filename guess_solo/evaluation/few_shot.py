"""Few-shot evaluation: its draws of a few labels a class, and the classifiers fitted on them."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.svm import LinearSVC
from torch import Tensor

from guess_solo.config.data import Data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.overlap import shared_images, shared_orbits
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import check_read, labelled_only, load_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.scores import top_k
from guess_solo.evaluation.splits import (
    KNOWN_SEED,
    QUERY_SEED,
    SplitReader,
    listed_splits,
    tell_if_cut,
)
from guess_solo.evaluation.vote import rank_by_vote
from guess_solo.features.encoder import Encoder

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
        tell_if_cut(data)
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
    """Yield `RESAMPLES` draws of labels, which are the same on every call and for every run."""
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


SVM_COST = 10
"""The SVM's C, for features of length 1. It is not tuned: so few labels leave none to tune on."""

Logits = dict[str, list[Tensor]]
"""One block's logits in each resample, by a metric such as `svm_5`."""


def svm_logits(shots: Tensor, queries: Tensor) -> Tensor:
    """The queries' scores from one-against-the-rest SVMs on classes x labels x D `shots`."""
    labels = np.arange(len(shots)).repeat(shots.shape[1])
    svm = LinearSVC(C=SVM_COST, max_iter=100_000, random_state=0).fit(shots.flatten(0, 1), labels)
    scores = queries @ torch.from_numpy(svm.coef_).float().T + torch.tensor(svm.intercept_).float()
    return scores if len(shots) > 2 else torch.hstack([-scores, scores])


def nearest_logits(shots: Tensor, queries: Tensor) -> Tensor:
    """The similarity of each class's nearest shot."""
    return torch.stack([(queries @ members.T).amax(dim=1) for members in shots], dim=1)


CLASSIFIERS = {"svm": svm_logits, "nearest": nearest_logits}


class FewShot:
    """The resamples of a pair of splits, which all blocks share."""

    def __init__(
        self, known: ImageSet, queries: ImageSet | None, shots: Sequence[int], reader: SplitReader
    ) -> None:
        self.counts, self.saved = sorted(set(shots)), reader.saved
        listed, known = known, reader.read(known, KNOWN_SEED)
        check_read(listed, known.class_counts(), reader.data.place)
        queries = None if queries is None else reader.read(queries, QUERY_SEED)
        self.episodes = list(draw_episodes(known, queries, max(self.counts)))
        self.drawn = np.unique([episode.shots for episode in self.episodes])
        self.known, self.queries = known.select(self.drawn), known if queries is None else queries

        # A class without any labelled image has no logit, so its queries are all mistakes.
        present = {label: place for place, label in enumerate(np.unique(known.labels))}
        places = torch.tensor([present.get(label, -1) for label in self.queries.labels])
        self.labels = [places[episode.queries] for episode in self.episodes]

    def classify(self, encoder: Encoder) -> list[Logits]:
        """The few-shot logits of each of the encoder's blocks."""
        known, queries = (encoder.embed(s, self.saved).vectors for s in (self.known, self.queries))
        return list(map(self._classify, known, queries))

    def _classify(self, known: Tensor, queries: Tensor) -> Logits:
        logits: Logits = {f"{name}_{count}": [] for name in CLASSIFIERS for count in self.counts}
        for episode in self.episodes:
            for count in self.counts:
                shots = known[self.drawn.searchsorted(episode.shots[:, :count])]
                centre = shots.mean(dim=(0, 1))
                pair = [F.normalize(x - centre, dim=-1) for x in (shots, queries[episode.queries])]
                for name, classifier in CLASSIFIERS.items():
                    logits[f"{name}_{count}"].append(classifier(*pair))
        return logits

    def report(self, blocks: Sequence[Logits]) -> dict[str, Any]:
        """By classifier and number of labels: each block's accuracy, and the vote's."""

        def summary(voters: Sequence[Logits], metric: str) -> dict[str, Any]:
            values = vote_accuracies([voter[metric] for voter in voters], self.labels)
            mean, spread = statistics.mean(values), statistics.stdev(values)
            return {"mean": mean, "std": spread, "resamples": values}

        def scores(metric: str) -> dict[str, Any]:
            each = [summary([block], metric) for block in blocks]
            return {"blocks": each, "vote": summary(blocks, metric)}

        return {name: {str(n): scores(f"{name}_{n}") for n in self.counts} for name in CLASSIFIERS}


def vote_accuracies(blocks: Sequence[Sequence[Tensor]], labels: Sequence[Tensor]) -> list[float]:
    """Top-1 of the blocks' vote in each resample."""
    resamples = zip(labels, *blocks, strict=True)
    return [top_k(rank_by_vote(torch.stack(logits)), truth, 1) for truth, *logits in resamples]

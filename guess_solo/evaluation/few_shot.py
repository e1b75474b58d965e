"""Classifiers that are fitted on a few labels a class."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.svm import LinearSVC
from torch import Tensor

from guess_solo.data.image_set import ImageSet
from guess_solo.data.splits import check_read
from guess_solo.evaluation.episodes import draw_episodes
from guess_solo.evaluation.scores import top_k
from guess_solo.evaluation.splits import KNOWN_SEED, QUERY_SEED, SplitReader
from guess_solo.evaluation.vote import rank_by_vote
from guess_solo.features.encoder import Encoder

SVM_COST = 10
"""For features of unit length. It is not tuned: so few labels leave none to tune on."""

Logits = dict[str, list[Tensor]]
"""For a metric such as `svm_5`, one block's in each resample."""


def svm_logits(shots: Tensor, queries: Tensor) -> Tensor:
    """One class against the rest, given classes x labels x D features."""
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
        """For each of the encoder's blocks."""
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
    return [top_k(rank_by_vote(torch.stack(logits)), own, 1) for own, *logits in resamples]

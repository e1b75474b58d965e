"""Spreads a few labels to unlabelled images, along nearest neighbours (Zhou et al. 2004)."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.evaluation.features import Features
from guess_solo.evaluation.neighbours import nearest, unit

NEIGHBOURS, SHARPNESS = 10, 3
REACH, ROUNDS = 0.9, 30
POOL_A_LABEL = 10
"""With fewer unlabelled images than this for each label, spreading gains nothing."""
WEIGHT = 3
"""Of a given label, against one that was spread."""
ALIKE = 0.8
"""The usual labelled image must lie as near to the pool as this share of the pool's own."""
SAMPLED = 1024


def is_worth_spreading(known: Features, pool: Tensor) -> bool:
    """Not with many labels, nor with labels on another kind of image."""
    if len(pool) <= max(POOL_A_LABEL * len(known.labels), NEIGHBOURS) or not known.labels.any():
        return False
    ours, theirs = (F.normalize(own - pool.mean(dim=0)) for own in (known.vectors, pool))
    near = [_nearest(own, theirs)[0][:, -1] for own in (ours, theirs[:SAMPLED])]
    return bool(near[0].median() >= near[1].quantile(1 - ALIKE))


def spread_labels(known: Features, pool: Tensor) -> Features:
    """The known images, and of each class the surer half of the `pool` images that it reaches."""
    links, seeds = _links(torch.cat([known.vectors, pool])), F.one_hot(known.labels).numpy()
    scores = start = np.pad(seeds.astype(np.float32), [(0, len(pool)), (0, 0)])
    for _ in range(ROUNDS):
        scores = REACH * (links @ scores) + (1 - REACH) * start
    # More labels may mean a larger class, or only more patience, so they count by their root.
    scores = scores[len(seeds) :] * seeds.sum(axis=0) ** 0.5 / (scores.sum(axis=0) + 1e-12)

    (second, first), guesses = np.sort(scores)[:, -2:].T, scores.argmax(axis=1)
    order = np.argsort(second - first, kind="stable")[: np.count_nonzero(first > second)]
    by_class = (order[guesses[order] == label] for label in range(seeds.shape[1]))
    rows = np.concatenate([own[: len(own) // 2] for own in by_class])
    return Features(
        torch.cat([known.vectors.repeat(WEIGHT, 1), pool[rows]]),
        torch.cat([known.labels.repeat(WEIGHT), torch.from_numpy(guesses[rows])]),
    )


def _links(features: Tensor) -> Any:
    """Between each image and its nearest by cosine, both ways, normalised by their degrees."""
    from scipy import sparse  # Slow to load, and most commands never get here.

    rows = unit(features)
    cosines, others = (part.flatten() for part in _nearest(rows, rows))
    pairs = np.arange(len(rows)).repeat(NEIGHBOURS), others.numpy()
    links = sparse.csr_array((cosines.clamp(min=0).numpy() ** SHARPNESS, pairs), (len(rows),) * 2)
    links = links + links.T
    scale = sparse.diags_array((links.sum(axis=1) + 1e-12) ** -0.5)
    return scale @ links @ scale


def _nearest(queries: Tensor, rows: Tensor) -> list[Tensor]:
    """Their cosines and indices. The very nearest, which may be the query itself, is left out."""
    return [part[:, 1:] for part in nearest(queries, rows, 1 + NEIGHBOURS)]

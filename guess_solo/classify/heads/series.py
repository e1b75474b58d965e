"""Keeps pictures of one scene together, as one would give away the class of the next."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.features.neighbours import unit

FOLDS = 5
MAX_DISTANCE = 0.2
"""The largest distance, as one less the cosine, that links two images into a series."""
MAX_DESCRIBED = 0.35
"""The same limit for features with descriptors, which set all images further apart."""
MAX_SHARE = 0.85
"""A link is also at most this share of the distance to the nearest image of another class."""
LINKS = 8
LONG_CHAIN, PIECE = 50, 5
SIMILARITIES_AT_ONCE = 2**24


def find_series(
    features: Sequence[Tensor], labels: np.ndarray, is_described: bool = False
) -> np.ndarray:
    """A number for each image, which chains of very similar images of one class share.

    Each of the `features` has an equal say, so that the series favour none of their networks.
    """
    from scipy.sparse import coo_array  # Predicting need not wait for it.
    from scipy.sparse.csgraph import connected_components

    parts = list(map(unit, features))
    rows, classes = F.normalize(torch.cat(parts, dim=1)).cpu(), torch.from_numpy(labels)
    found = []
    for chunk in torch.arange(len(rows)).split(max(1, SIMILARITIES_AT_ONCE // len(rows))):
        distances, is_same = 1 - rows[chunk] @ rows.T, classes[chunk, None] == classes
        nearest = distances.masked_fill(~is_same, 9).topk(min(LINKS, len(rows)), largest=False)
        found.append((*nearest, distances.masked_fill(is_same, 9).amin(dim=1)))
    distances, others, strangers = map(torch.cat, zip(*found, strict=True))
    limits = MAX_SHARE * torch.minimum(strangers[:, None], strangers[others])
    limits = limits.clamp(0, MAX_DESCRIBED if is_described else MAX_DISTANCE)
    is_linked = distances <= limits + 1e-5  # Copies are linked, whatever the rounding.
    pairs = is_linked.nonzero()[:, 0].numpy(), others[is_linked].numpy()
    links = coo_array((np.ones(len(pairs[0])), pairs), shape=(len(rows), len(rows)))
    return connected_components(links, directed=False)[1]


def split_long_series(series: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Cut up any long series that covers much of a class: tiles of water are many scenes."""
    series, sizes = series.copy(), np.bincount(series)
    for number in np.flatnonzero(sizes > LONG_CHAIN):
        members = np.flatnonzero(series == number)
        if 3 * len(members) > np.sum(labels == labels[members[0]]):
            series[members] = series.max() + 1 + np.arange(len(members)) // PIECE
    return series


def assign_folds(series: np.ndarray, labels: np.ndarray, count: int = FOLDS) -> np.ndarray:
    """Each image's fold, or -1 in a class of one series, which can only be learnt from."""
    rng, folds = np.random.default_rng(0), np.full(series.max() + 1, -1)
    sizes = np.bincount(series)
    for label in np.unique(labels):
        of_class = rng.permutation(np.unique(series[labels == label]))
        order, filled = rng.permutation(count), np.zeros(count)
        for number in (
            of_class[np.argsort(-sizes[of_class], kind="stable")] if len(of_class) > 1 else ()
        ):
            emptiest = filled.argmin()
            folds[number] = order[emptiest]
            filled[emptiest] += sizes[number]
    return folds[series]

"""Finds series: groups of near-duplicates, which would leak their class between folds."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.features.neighbours import SIMILARITIES_AT_ONCE, unit

MAX_DISTANCE = 0.2
"""The largest cosine distance that links two images into a series."""
MAX_DESCRIBED_DISTANCE = 0.35
"""The same limit for features with descriptors, which set all images further apart."""
MAX_DISTANCE_RATIO = 0.85
"""A link is also at most this share of the distance to the nearest image of another class."""
MAX_LINKS = 8
LONG_SERIES, PIECE_LENGTH = 50, 5


def find_series(
    features: Sequence[Tensor], labels: np.ndarray, is_described: bool = False
) -> np.ndarray:
    """Each image's series: its connected component among very similar images of its class.

    Args:
        features: N x D from each network. All have an equal say, so the series favour none.
        labels: N numbers.
        is_described: Whether the features include descriptors.
    """
    rows = F.normalize(torch.cat([unit(part) for part in features], dim=1)).cpu()
    distances, neighbours, to_other_class = _neighbours_in_class(rows, torch.from_numpy(labels))
    limits = MAX_DISTANCE_RATIO * torch.minimum(to_other_class[:, None], to_other_class[neighbours])
    limits = limits.clamp(0, MAX_DESCRIBED_DISTANCE if is_described else MAX_DISTANCE)
    is_linked = distances <= limits + 1e-5  # Copies are linked, whatever the rounding.
    return components(is_linked.nonzero()[:, 0].numpy(), neighbours[is_linked].numpy(), len(rows))


def components(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """The connected component of each of `count` images, given the links between them."""
    from scipy.sparse import coo_array  # Predicting need not wait for it.
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _neighbours_in_class(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's nearest in its class, as distances and indices, and its distance to the rest."""
    count = min(MAX_LINKS, len(rows))
    # Allocate the result first: small parts kept between large products fragment the heap.
    distances = rows.new_empty(len(rows), count)
    indices = rows.new_empty(len(rows), count, dtype=torch.long)
    to_other_class = rows.new_empty(len(rows))
    for chunk in torch.arange(len(rows)).split(max(1, SIMILARITIES_AT_ONCE // len(rows))):
        to_all = 1 - rows[chunk] @ rows.T
        is_same = labels[chunk, None] == labels
        in_class = to_all.masked_fill(~is_same, torch.inf)
        distances[chunk], indices[chunk] = in_class.topk(count, largest=False)
        to_other_class[chunk] = to_all.masked_fill(is_same, torch.inf).amin(dim=1)
    return distances, indices, to_other_class


def split_long_series(series: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Cut up any long series that covers much of a class: tiles of water are many scenes."""
    series, sizes = series.copy(), np.bincount(series)
    for number in np.flatnonzero(sizes > LONG_SERIES):
        members = np.flatnonzero(series == number)
        if 3 * len(members) > np.sum(labels == labels[members[0]]):
            series[members] = series.max() + 1 + np.arange(len(members)) // PIECE_LENGTH
    return series

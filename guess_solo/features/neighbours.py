"""Nearest neighbours by cosine, in memory that grows with the number of images alone."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.messages import with_progress

MAX_EXACT = 10_000
"""The most images for an exact search. Beyond that, each is compared with a few clusters."""
PROBED_CLUSTERS, MAX_CLUSTER = 6, 4096
SAMPLED_A_CLUSTER, CLUSTERING_STEPS = 16, 3
SIMILARITIES_AT_ONCE = 2**22


class Neighbours(NamedTuple):
    """A row for each image, the nearest first."""

    cosines: Tensor
    rows: Tensor


def unit(features: Tensor) -> Tensor:
    """The rows centred and of length 1, so that a product of two is their cosine."""
    return F.normalize(features - features.mean(dim=0))


def nearest(queries: Tensor, rows: Tensor, count: int) -> Neighbours:
    """The `count` nearest `rows` for each of the `queries`. All have length 1."""
    count = min(count, len(rows))
    step = max(1, SIMILARITIES_AT_ONCE // len(rows))
    # Allocate the result first: small parts kept between large products fragment the heap.
    cosines = queries.new_empty(len(queries), count)
    indices = queries.new_empty(len(queries), count, dtype=torch.long)
    for start in range(0, len(queries), step):
        some = slice(start, start + step)
        cosines[some], indices[some] = (queries[some] @ rows.T).topk(count)
    return Neighbours(cosines, indices)


def neighbours(rows: Tensor, count: int) -> Neighbours:
    """The `count` nearest other rows for each of the `rows`."""
    search = nearest(rows, rows, count + 1) if len(rows) <= MAX_EXACT else _indexed(rows, count + 1)
    is_own = search.rows == torch.arange(len(rows))[:, None]
    others = is_own.byte().argsort(dim=1, stable=True)[:, :-1]
    return Neighbours(*(part.gather(1, others) for part in search))


def sample_of(rows: Tensor, count: int, seed: int = 0) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:count]]


def _indexed(rows: Tensor, count: int) -> Neighbours:
    """An inverted file index: each row is compared with the members of its nearest clusters."""
    centres = _k_means(rows, round(math.sqrt(PROBED_CLUSTERS * len(rows))))
    probed = nearest(rows, centres, PROBED_CLUSTERS).rows
    members = _places_by_value(probed[:, 0], len(centres))
    probes = _places_by_value(probed.flatten(), len(centres))

    # A row that finds too few keeps itself in their place, as the least similar.
    cosines = torch.full((len(rows), count), -1.0)
    found = torch.arange(len(rows))[:, None].repeat(1, count)
    for cluster in with_progress(range(len(centres)), "Finding neighbours", len(centres)):
        own, asking = members[cluster][:MAX_CLUSTER], probes[cluster] // probed.shape[1]
        if len(own):
            new = nearest(rows[asking], rows[own], count)
            cosines[asking], best = torch.cat([cosines[asking], new.cosines], dim=1).topk(count)
            found[asking] = torch.cat([found[asking], own[new.rows]], dim=1).gather(1, best)
    return Neighbours(cosines, found)


def _k_means(rows: Tensor, count: int) -> Tensor:
    """`count` centres of length 1, fitted on a sample."""
    sample = sample_of(rows, SAMPLED_A_CLUSTER * count)
    centres = sample[:count]
    for _ in range(CLUSTERING_STEPS):
        clusters = nearest(sample, centres, 1).rows[:, 0]
        centres = F.normalize(centres.index_add(0, clusters, sample))
    return centres


def _places_by_value(values: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each number below `count`, the places in `values` that hold it."""
    return values.argsort(stable=True).split(values.bincount(minlength=count).tolist())

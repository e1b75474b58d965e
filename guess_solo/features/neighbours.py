"""Nearest neighbours by cosine, in memory that grows with the number of images alone."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MAX_EXACT = 30_000
"""The most images for an exact search. Beyond that, an index of shortened features is quicker."""
INDEXED_WIDTH, CANDIDATES_A_NEIGHBOUR = 128, 4
SIMILARITIES_AT_ONCE = 2**24


class Neighbours(NamedTuple):
    """A row for each image, the nearest first."""

    cosines: Tensor
    rows: Tensor


def unit(features: Tensor) -> Tensor:
    """The rows centred and of length 1, so that a product of two is their cosine."""
    return F.normalize(features - features.mean(dim=0))


def nearest(queries: Tensor, rows: Tensor, count: int) -> Neighbours:
    """The `count` nearest `rows` for each of the `queries`. All have length 1."""
    chunks = queries.split(max(1, SIMILARITIES_AT_ONCE // len(rows)))
    found = ((chunk @ rows.T).topk(min(count, len(rows))) for chunk in chunks)
    return Neighbours(*map(torch.cat, zip(*found, strict=True)))


def neighbours(rows: Tensor, count: int) -> Neighbours:
    """The `count` nearest other rows for each of the `rows`."""
    search = nearest(rows, rows, count + 1) if len(rows) <= MAX_EXACT else _indexed(rows, count + 1)
    is_own = search.rows == torch.arange(len(rows))[:, None]
    others = is_own.byte().argsort(dim=1, stable=True)[:, :-1]
    return Neighbours(*(part.gather(1, others) for part in search))


def sample_of(rows: Tensor, count: int, seed: int = 0) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:count]]


def _indexed(rows: Tensor, count: int) -> Neighbours:
    """Find candidates in an index of the main components, and rank them by all features."""
    from usearch.index import Index

    sample, threads = sample_of(rows, 10_000), torch.get_num_threads()
    short = (rows @ torch.linalg.eigh(sample.T @ sample)[1][:, -INDEXED_WIDTH:]).numpy()
    index = Index(ndim=short.shape[1], metric="cos", dtype="i8", expansion_add=64)
    index.add(np.arange(len(short)), short, threads=threads)
    keys = index.search(short, CANDIDATES_A_NEIGHBOUR * count, threads=threads).keys
    found = []
    for queries, others in zip(
        rows.split(64), torch.from_numpy(keys.astype(int)).split(64), strict=True
    ):
        others = others.clamp(
            0, len(rows) - 1
        )  # A search that finds too few leaves the rest unset.
        cosines, best = (rows[others] @ queries[..., None])[..., 0].topk(count)
        found.append((cosines, others.gather(1, best)))
    return Neighbours(*map(torch.cat, zip(*found, strict=True)))

"""Anomaly detection from good images alone, with a PatchCore-style memory bank of their patches.

Each patch is scored by its cosine distance to the nearest in the bank, as in AnomalyDINO (Damm and
others, 2025). Users see an image's anomaly score as its `strangeness`.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.features.neighbours import nearest, sample_of
from guess_solo.models.teachers import grids_of

MAX_PATCHES = 16_384
TOP_SHARE = 0.01
"""The share of an image's patches, the most distant ones, that its anomaly score averages."""
MEDIAN_DISCOUNT = 0.8
"""The share of an image's median distance that is taken off, as other lighting is no fault."""
MAP_SIDE = 32


class GoodScores(NamedTuple):
    strangeness: Tensor
    """Of each good image, when it is left out."""
    series: int
    """How many different things they show."""


def build_memory_bank(grid: Tensor) -> Tensor:
    """Build the memory bank, at most `MAX_PATCHES` x C, from good images' N x C x H x W patches.

    Where not all fit, each image adds its patches that are farthest from the bank so far.
    """
    first, *others = _patches(grid)
    room = max(1, MAX_PATCHES // len(grid))
    memory = sample_of(first, room)
    for patches in others:
        cosines = nearest(patches, memory, 1).cosines[:, 0]
        memory = torch.cat([memory, patches[cosines.argsort()[:room]]])
    return memory.half()


def left_out_scores(grid: Tensor, series: Tensor, memory: Tensor, memory_series: Tensor) -> Tensor:
    """Good images' anomaly scores, each without the part of the `memory` that its series gave.

    `memory_series` has the series of each image that the memory bank was built from.
    """
    owners = memory_series.repeat_interleave(len(memory) // len(memory_series))
    scores = []
    for image, own in zip(grid.split(1), series, strict=True):
        scores.append(anomaly_score(patch_distances(image, memory[owners != own])))
    return torch.cat(scores)


def cut_for_false_alarms(good_scores: Tensor, rate: float) -> float | None:
    """The conformal quantile that this share of good images exceeds. None if they are too few."""
    above = math.floor(rate * (len(good_scores) + 1) + 1e-9)
    return float(good_scores.topk(above).values[-1]) if above else None


def patch_distances(grid: Tensor, memory: Tensor) -> Tensor:
    """N x H x W: each patch's cosine distance to the nearest in the `memory` bank."""
    patches = _patches(grid)
    best_by_chunk = [(patches @ chunk.float().T).amax(dim=2) for chunk in memory.split(4096)]
    cosines = torch.stack(best_by_chunk).amax(dim=0)
    return (1 - cosines).unflatten(1, grid.shape[2:])


def anomaly_score(distances: Tensor) -> Tensor:
    """Each image's mean of its largest N x H x W `patch_distances`, less part of their median."""
    count = math.prod(distances.shape[1:])
    descending = distances.flatten(1).topk(count).values
    largest = descending[:, : math.ceil(TOP_SHARE * count)].mean(dim=1)
    median = descending[:, count // 2]
    return largest - MEDIAN_DISCOUNT * median


def as_map(values: Tensor) -> Tensor:
    """Resize N x H x W values to N x `MAP_SIDE` x `MAP_SIDE`."""
    return F.interpolate(values[:, None], (MAP_SIDE, MAP_SIDE), mode="bilinear")[:, 0]


class AnomalyScorer(nn.Module):
    """Gives a row for each image: its anomaly score, and then its flattened anomaly map."""

    def __init__(self, network: nn.Module, memory: Tensor) -> None:
        super().__init__()
        self.network, self.memory = network, nn.Buffer(memory)

    def forward(self, images: Tensor) -> Tensor:
        distances = patch_distances(grids_of(self.network, images).middle, self.memory)
        return torch.cat([anomaly_score(distances)[:, None], as_map(distances).flatten(1)], dim=1)


def _patches(grid: Tensor) -> Tensor:
    return F.normalize(grid.flatten(2).mT.float(), dim=2)

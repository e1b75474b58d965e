"""How unlike some good images another is, by its strangest patches.

A patch is as strange as it is far from the nearest good one (Damm and others, 2025).
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.features.neighbours import nearest, sample_of
from guess_solo.models.teachers import grids_of

MAX_PATCHES = 16_384
WORST = 0.01
"""The share of an image's patches that gives its strangeness."""
EXCUSED = 0.8
"""The share of an image's median distance that is taken off, as other lighting is no fault."""
MAP_SIDE = 32


def remember(grid: Tensor) -> Tensor:
    """At most `MAX_PATCHES` x C patches, from the N x C x H x W of good images.

    Where not all fit, each image adds those that are least like the ones so far.
    """
    first, *others = _patches(grid)
    room = max(1, MAX_PATCHES // len(grid))
    memory = sample_of(first, room)
    for patches in others:
        cosines = nearest(patches, memory, 1).cosines[:, 0]
        memory = torch.cat([memory, patches[cosines.argsort()[:room]]])
    return memory.half()


def distances(grid: Tensor, memory: Tensor) -> Tensor:
    """N x H x W: one less each patch's cosine to the nearest in the `memory`."""
    patches = _patches(grid)
    parts = [(patches @ part.float().T).amax(dim=2) for part in memory.split(4096)]
    return (1 - torch.stack(parts).amax(dim=0)).unflatten(1, grid.shape[2:])


def strangeness(distances: Tensor) -> Tensor:
    """N scores, from the N x H x W `distances` of the images' patches."""
    ranked = distances.flatten(1).topk(count := math.prod(distances.shape[1:])).values
    return ranked[:, : math.ceil(WORST * count)].mean(dim=1) - EXCUSED * ranked[:, count // 2]


def as_map(values: Tensor) -> Tensor:
    """Resize N x H x W values to N x `MAP_SIDE` x `MAP_SIDE`."""
    return F.interpolate(values[:, None], (MAP_SIDE, MAP_SIDE), mode="bilinear")[:, 0]


class Strangeness(nn.Module):
    """Gives a row for each image: its strangeness, and then the map of its patches' distances."""

    def __init__(self, network: nn.Module, memory: Tensor) -> None:
        super().__init__()
        self.network, self.memory = network, nn.Buffer(memory)

    def forward(self, images: Tensor) -> Tensor:
        found = distances(grids_of(self.network, images).middle, self.memory)
        return torch.cat([strangeness(found)[:, None], as_map(found).flatten(1)], dim=1)


def _patches(grid: Tensor) -> Tensor:
    return F.normalize(grid.flatten(2).mT.float(), dim=2)

"""Targets that are the same for every batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from guess_solo.methods.targets.base import Setup, Target
from guess_solo.solo.module import Cost


class Nothing(Target):
    """Constant features, so that T = 0 as in Barlow Twins."""

    def forward(self, view: Tensor) -> Tensor:
        return view.new_zeros(len(view), self.width)


class Gaussian(Target):
    """A random matrix in place of any features' correlations."""

    matrix: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("matrix", gaussian_matrix(self.width))

    def correlation(self, views: Sequence[Tensor], coupled: bool = False) -> tuple[Tensor, Tensor]:
        return self.matrix, self.matrix.new_zeros(())

    def cost(self, views: int) -> Cost:
        return Cost(0)


def gaussian_matrix(width: int) -> Tensor:
    """A symmetric matrix with N(0, 1) entries."""
    noise = torch.randn(width, width)
    return noise.triu() + noise.triu(1).T

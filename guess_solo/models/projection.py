"""Makes wide descriptors short enough to store for a million images: fewer, and a byte each."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

WIDTH, MAIN_DIRECTIONS = 544, 384
LEVELS = 127
"""A byte's levels on either side of zero."""


class Projection(nn.Module):
    """Takes each group of features to at most `WIDTH`. The first group stays as it is.

    The principal components of the user's images come first. Random directions in the rest of the
    space follow, and keep what those images did not show, such as a rare class.
    """

    def __init__(self, groups: Sequence[int]) -> None:
        super().__init__()
        self.wide_groups = list(groups)
        self.groups = (groups[0], *(min(width, WIDTH) for width in groups[1:]))
        self.axes = nn.ParameterList(
            nn.Parameter(torch.zeros(wide, short), requires_grad=False)
            for wide, short in zip(groups[1:], self.groups[1:], strict=True)
        )

    @torch.no_grad()
    def fit(self, features: Tensor) -> None:
        """Fit on a sample's N x D centred features."""
        _, *descriptors = features.split(self.wide_groups, dim=1)
        for axes, sample in zip(self.axes, descriptors, strict=True):
            axes.copy_(_axes(sample, axes.shape[1]))

    def forward(self, features: Tensor) -> Tensor:
        first, *descriptors = features.split(self.wide_groups, dim=1)
        pairs = zip(descriptors, self.axes, strict=True)
        return torch.cat([first, *(values @ axes for values, axes in pairs)], dim=1)


def _axes(sample: Tensor, width: int) -> Tensor:
    """D x `width` orthogonal directions for a sample of N x D features."""
    wide = sample.shape[1]
    if width == wide:
        return torch.eye(wide)
    main = min(MAIN_DIRECTIONS, len(sample) - 1)
    mixtures = torch.linalg.eigh((sample @ sample.T).double()).eigenvectors.flip(1)[:, :main]
    random = torch.randn(wide, width - main, generator=torch.Generator().manual_seed(0))
    axes = torch.linalg.qr(torch.cat([sample.T @ mixtures.float(), random], dim=1)).Q
    # With the square root, products would be right on average, but with more noise than is useful.
    axes[:, main:] *= ((wide - main) / (width - main)) ** 0.25
    return axes


def step_of(features: Tensor) -> Tensor:
    """For N x D features, the N x 1 distance between two levels of a byte."""
    return features.abs().amax(dim=1, keepdim=True).clamp(min=1e-20) / LEVELS


def rounded(features: Tensor) -> Tensor:
    """The nearest features that a byte each can hold."""
    step = step_of(features)
    return (features / step).round() * step

"""Descriptors of an image's patches, which keep what a network's own features average away.

The patches are first whitened onto the main directions of the user's images. Three descriptors
are then the matrix square root of a weighted second moment (Li, Xie, Wang and Zuo, 2017).
"""

import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.models.grids import Grids, with_grids
from guess_solo.models.projection import Projection, rounded

DIRECTIONS, PAIRED_DIRECTIONS = 64, 48
FOCUS = {"centre": 3.0, "arrangement": 0.85, "objects": 1.0}
"""A patch at the middle of an edge counts exp(-focus) times as much as the central one."""
ODDNESS = 1.5
"""A patch that is one standard deviation further from the usual counts exp(1.5) times as much."""
REACH = 1 / 8
"""The distance between the two patches of a pair, as a share of the image's side."""
ODDITIES = 2
"""The place among the groups of the one in which unusual patches count more."""
ROOT_STEPS = 8
TINY = 1e-12


def _fixed(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape), requires_grad=False)


class Whitening(nn.Module):
    """Maps N x C x H x W patches to N x H x W x K values of unit variance."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.directions = min(DIRECTIONS, channels)
        self.mean, self.axes = _fixed(channels), _fixed(channels, self.directions)

    def fit(self, grid: Tensor) -> None:
        patches = grid.movedim(1, -1).flatten(0, 2)
        self.mean.copy_(patches.mean(dim=0))
        centred = patches - self.mean
        variances, axes = torch.linalg.eigh((centred.T @ centred).cpu().double() / len(patches))
        floored = variances.clamp(min=1e-4 * float(variances[-1]) + TINY)
        self.axes.copy_((axes * floored.rsqrt()).flip(1)[:, : self.directions])

    def forward(self, grid: Tensor) -> Tensor:
        return (grid.movedim(1, -1).float() - self.mean) @ self.axes


class Described(nn.Module):
    """A network's own features, and then four descriptors of its patches.

    Each of these five groups is centred, and all have the same length on the images of `fit`.
    With a `projection`, they are then shortened, and rounded to what a byte holds.
    """

    def __init__(self, network: nn.Module, channels: Sequence[int]) -> None:
        """`channels` are those of the network's middle and last grids."""
        super().__init__()
        self.network = network
        self.middle, self.last = map(Whitening, channels)
        middle, last = self.middle.directions, self.last.directions
        self.groups: tuple[int, ...] = (
            network.num_features,  # type: ignore[assignment]
            math.comb(middle + 1, 2),
            math.comb(middle + 1, 2),
            2 * math.comb(min(middle, PAIRED_DIRECTIONS), 2),
            math.comb(last + 1, 2),
        )
        self.num_features = sum(self.groups)
        self.centre, self.scale = _fixed(self.num_features), _fixed(self.num_features)
        self.sharpness = _fixed()
        self.projection: Projection | None = None

    def shorten(self, projection: Projection) -> None:
        self.projection, self.groups = projection, projection.groups
        self.num_features = sum(self.groups)

    @classmethod
    @torch.no_grad()
    def fitted(cls, network: nn.Module, sample: Grids) -> Self:
        """Descriptors of `network`, fitted to images like those of the `sample`."""
        described = cls(network, (sample.middle.shape[1], sample.last.shape[1]))
        described.to(sample.middle.device)
        described.middle.fit(sample.middle)
        described.last.fit(sample.last)
        spread = _oddness(described.middle(sample.middle)).std(correction=0)
        described.sharpness.copy_(ODDNESS / spread.clamp(min=0.1))

        groups = described._groups(sample)
        described.centre.copy_(torch.cat([group.mean(dim=0) for group in groups]))
        scales = [_scale(group).expand(group.shape[1]) for group in groups]
        described.scale.copy_(torch.cat(scales) / math.sqrt(len(groups)))
        return described

    def forward(self, images: Tensor) -> Tensor:
        features = self.describe(with_grids(self.network, images))
        return rounded(features) if self.projection else features

    def describe(self, grids: Grids, presence: Sequence[Tensor | float] = (1, 1)) -> Tensor:
        """The features of these grids, before any rounding.

        `presence` scales the say of each patch, as N x H x W for the middle and the last grid. It
        is there for its gradient, which tells what a patch adds to a feature.
        """
        with torch.autocast(grids.features.device.type, enabled=False):
            features = (torch.cat(self._groups(grids, presence), dim=1) - self.centre) * self.scale
            return self.projection(features) if self.projection else features

    def _groups(self, grids: Grids, presence: Sequence[Tensor | float] = (1, 1)) -> list[Tensor]:
        middle, last = self.middle(grids.middle), self.last(grids.last)
        central = _shares(-FOCUS["centre"] * _offsets(middle))
        usual = (central[..., None] * middle).sum(dim=(1, 2), keepdim=True)
        return [
            grids.features.float(),
            _moment(middle - usual, central * presence[0]),
            _moment(middle, _shares(self.sharpness * _oddness(middle)) * presence[0]),
            _arrangement(middle[..., :PAIRED_DIRECTIONS], presence[0]),
            _moment(last, _shares(-FOCUS["objects"] * _offsets(last)) * presence[1]),
        ]


class Undescribed(nn.Module):
    """The first group of a `Described` network's features, which is the plain network's."""

    def __init__(self, described: Described) -> None:
        super().__init__()
        self.described, self.num_features = described, described.groups[0]

    def forward(self, images: Tensor) -> Tensor:
        return self.described(images)[:, : self.num_features]


class Folded(nn.Module):
    """Fewer features with nearly the same products: sums of the network's, with random signs."""

    def __init__(self, network: Described, width: int = 1024) -> None:
        super().__init__()
        self.network, self.num_features = network, min(width, network.num_features)
        generator = torch.Generator().manual_seed(0)
        self.order = nn.Buffer(torch.randperm(network.num_features, generator=generator))
        self.signs = nn.Buffer(2.0 * torch.randint(2, self.order.shape, generator=generator) - 1)

    def forward(self, images: Tensor) -> Tensor:
        signed = self.network(images)[:, self.order] * self.signs
        padded = F.pad(signed, (0, -len(self.order) % self.num_features))
        return padded.unflatten(1, (-1, self.num_features)).sum(dim=1)


def _offsets(patches: Tensor) -> Tensor:
    """1 x H x W squared distances from the centre. The middle of an edge has 1."""
    y, x = ((2 * torch.arange(n, device=patches.device) + 1) / n - 1 for n in patches.shape[1:3])
    return (y[:, None].square() + x.square())[None]


def _oddness(patches: Tensor) -> Tensor:
    return (patches.square().mean(dim=3) + 1e-6).log()


def _shares(scores: Tensor) -> Tensor:
    return scores.flatten(1).softmax(dim=1).reshape(scores.shape)


def _moment(patches: Tensor, shares: Tensor) -> Tensor:
    """The upper triangle of the root of the patches' weighted second moment."""
    moment = (patches * shares[..., None]).flatten(1, 2).mT @ patches.flatten(1, 2)
    identity = torch.eye(patches.shape[3], device=patches.device)
    # An entry off the diagonal stands for two.
    return _triangle(_root(moment, identity) * (2 - identity).sqrt(), 0)


def _root(matrices: Tensor, identity: Tensor) -> Tensor:
    """Matrix square roots by Newton-Schulz steps, which are products alone and so suit ONNX."""
    trace = (matrices * identity).sum(dim=(1, 2), keepdim=True) + TINY
    root, inverse = matrices / trace, identity
    for _ in range(ROOT_STEPS):
        step = 1.5 * identity - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    return root * trace.sqrt()


def _arrangement(patches: Tensor, presence: Tensor | float) -> Tensor:
    """What lies to the left of what, and what above. A mirror image has the opposite signs."""
    weights = (-FOCUS["arrangement"] * _offsets(patches)).exp() * presence
    grid, parts = (patches - patches.mean(dim=(1, 2), keepdim=True)) * weights[..., None], []
    for axis in (1, 2):
        side = grid.shape[axis]
        reach = min(max(1, round(REACH * side)), side - 1)
        first, second = (grid.narrow(axis, at, side - reach).flatten(1, 2) for at in (0, reach))
        pairs = first.mT @ second
        parts.append(_triangle(pairs - pairs.mT, 1))
    return F.normalize(torch.cat(parts, dim=1), eps=1e-3)


def _triangle(matrices: Tensor, offset: int) -> Tensor:
    side = matrices.shape[1]
    places = [row * side + column for row in range(side) for column in range(row + offset, side)]
    return matrices.flatten(1).index_select(1, torch.tensor(places, device=matrices.device).long())


def _scale(group: Tensor) -> Tensor:
    """One over the RMS distance from the mean. Images that are all alike have their length."""
    spread, length = group.var(dim=0, correction=0).sum(), group.square().sum(dim=1).mean()
    return (spread if spread > 1e-6 * length else length).clamp(min=1e-6).rsqrt()

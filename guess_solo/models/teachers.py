"""Frozen networks side by side, and a student joined to them."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.models.descriptors import Described, Undescribed
from guess_solo.models.grids import Grids, with_grids
from guess_solo.models.sizes import Size, resized

Statistics = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's mean, and its standard deviation."""


class Refitted(nn.Module):
    """A network that takes images of any size, normalised as `given` and not as it `wants`."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self, network: nn.Module, size: Size, given: Statistics, wants: Statistics
    ) -> None:
        super().__init__()
        self.network, self.size, self.num_features = network, size, network.num_features
        (mean, std), (own_mean, own_std) = torch.tensor([given, wants])[..., None, None]
        self.register_buffer("scale", std / own_std)
        self.register_buffer("shift", (mean - own_mean) / own_std)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.inputs(images))

    def inputs(self, images: Tensor) -> Tensor:
        return resized(images, self.size) * self.scale + self.shift


class Teachers(nn.Module):
    """Frozen networks side by side, with features centred and scaled so that all count alike."""

    centre: Tensor

    def __init__(self, networks: Sequence[Refitted]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.widths: list[int] = [network.num_features for network in networks]  # type: ignore[misc]
        self.num_features = sum(self.widths)
        self.register_buffer("centre", torch.zeros(self.num_features))

    def forward(self, images: Tensor) -> Tensor:
        return self.balanced(self.raw(images))

    def raw(self, images: Tensor) -> Tensor:
        return torch.cat([network(images).float() for network in self.networks], dim=1)

    def balanced(self, raw: Tensor) -> Tensor:
        parts = (raw - self.centre.to(raw.device)).split(self.widths, dim=1)
        return torch.cat([F.normalize(part) for part in parts], dim=1) / math.sqrt(len(parts))


class Joined(nn.Module):
    """The teachers' features, then the student's. Together they have length 1."""

    centre: Tensor

    def __init__(
        self, teachers: Teachers, student: nn.Module, size: Size, centre: Tensor, share: float
    ) -> None:
        super().__init__()
        self.teachers, self.student, self.size, self.share = teachers, student, size, share
        self.num_features = teachers.num_features + len(centre)
        self.register_buffer("centre", centre)

    def forward(self, images: Tensor) -> Tensor:
        return combine(self, [part(images).float() for part in parts_of(self)])


class Resized(nn.Module):
    def __init__(self, network: nn.Module, size: Size) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.inputs(images))

    def inputs(self, images: Tensor) -> Tensor:
        return resized(images, self.size)


def parts_of(network: nn.Module) -> list[nn.Module]:
    """The networks inside it that see the images. A plain one is its own only part."""
    if isinstance(network, Joined):
        return [*network.teachers.networks, Resized(network.student, network.size)]
    if isinstance(network, Undescribed):
        return [network.described]
    return list(network.networks) if isinstance(network, Teachers) else [network]


def grids_of(network: nn.Module, images: Tensor) -> Grids:
    """The features and the patches of a network's first part."""
    if isinstance(part := parts_of(network)[0], Refitted | Resized):
        return with_grids(part.network, part.inputs(images))
    return with_grids(part.network if isinstance(part, Described) else part, images)


def combine(network: nn.Module, features: list[Tensor]) -> Tensor:
    """The network's features, from those of each of `parts_of(network)`."""
    if isinstance(network, Joined):
        teachers, student = combine(network.teachers, features[:-1]), features[-1]
        student, share = F.normalize(student - network.centre.to(student.device)), network.share
        return torch.cat([math.sqrt(1 - share) * teachers, math.sqrt(share) * student], dim=1)
    if isinstance(network, Undescribed):
        return features[0][:, : network.num_features]
    is_teachers = isinstance(network, Teachers)
    return network.balanced(torch.cat(features, dim=1)) if is_teachers else features[0]  # type: ignore[operator]

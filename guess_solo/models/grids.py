"""A network's view of an image's patches, beside its features of the whole."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from guess_solo.errors import InputError
from guess_solo.models.small import NarrowNet, ShallowNet, TexturedNet

DEPTH = 0.75
"""How deep the middle grid lies. Later layers know what an image shows, but have lost its
detail."""

Engine = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Stands in for a vision transformer: from images to the normed tokens of its two grids."""


class Grids(NamedTuple):
    features: Tensor
    """N x D, as the network gives them."""
    middle: Tensor
    """N x C x H x W, with C values for each patch."""
    last: Tensor


def with_grids(network: Any, images: Tensor) -> Grids:
    """The features and grids from one pass through a timm model, a ResNet or one of ours."""
    if engine := getattr(network, "engine", None):
        middle, last = engine(images)
        sides = network.patch_embed.grid_size
        grids = [x[:, network.num_prefix_tokens :].mT.unflatten(2, sides) for x in (middle, last)]
        return Grids(network.forward_head(last), *grids)
    from torchvision.models import ResNet

    if isinstance(network, ResNet):
        return _by_hooks(network, images, network.layer3, network.layer4)
    if isinstance(network, TexturedNet):
        return _by_hooks(network, images, network.layers[-2], network.both_maps)
    if isinstance(network, NarrowNet | ShallowNet):
        return _by_hooks(network, images, network.layers[-2], network.layers[-1])
    if not hasattr(network, "forward_intermediates"):
        raise InputError(f"{type(network).__name__} does not give its patches. Upgrade timm.")
    indices, has_norm = grid_stages(network), hasattr(network, "norm")
    final, grids = network.forward_intermediates(images, indices=indices, norm=has_norm)
    return Grids(network.forward_head(final), *grids)


def grid_stages(network: Any) -> list[int]:
    """The stages of a timm model that give the middle and the last grid."""
    stages = len(network.feature_info)
    return [min(math.ceil(DEPTH * stages), stages - 1) - 1, stages - 1]


def _by_hooks(network: nn.Module, images: Tensor, middle: nn.Module, last: nn.Module) -> Grids:
    grids: list[Tensor] = []

    def note(_: nn.Module, __: object, output: Tensor) -> None:
        grids.append(output)

    with middle.register_forward_hook(note), last.register_forward_hook(note):
        return Grids(network(images), *grids)

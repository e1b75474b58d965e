"""A network's view of an image's patches, beside its features of the whole."""

import math
from typing import Any, NamedTuple

from torch import Tensor, nn
from torchvision.models import ResNet

from guess_solo.errors import InputError
from guess_solo.models.small import NarrowNet, ShallowNet

DEPTH = 0.75
"""Of the middle grid. Later layers know what an image shows, but have lost its detail."""


class Grids(NamedTuple):
    features: Tensor
    """N x D, as the network gives them."""
    middle: Tensor
    """N x C x H x W, with C values for each patch."""
    last: Tensor


def with_grids(network: Any, images: Tensor) -> Grids:
    """One pass through a timm model, a torchvision ResNet or one of ours."""
    if isinstance(network, ResNet):
        return _by_hooks(network, images, network.layer3, network.layer4)
    if isinstance(network, NarrowNet | ShallowNet):
        return _by_hooks(network, images, network.layers[-2], network.layers[-1])
    if not hasattr(network, "forward_intermediates"):
        raise InputError(f"{type(network).__name__} does not give its patches. Upgrade timm.")
    stages = len(network.feature_info)
    indices = [min(math.ceil(DEPTH * stages), stages - 1) - 1, stages - 1]
    has_norm = hasattr(network, "norm")
    final, grids = network.forward_intermediates(images, indices=indices, norm=has_norm)
    return Grids(network.forward_head(final), *grids)


def _by_hooks(network: nn.Module, images: Tensor, middle: nn.Module, last: nn.Module) -> Grids:
    grids: list[Tensor] = []

    def note(_: nn.Module, __: object, output: Tensor) -> None:
        grids.append(output)

    with middle.register_forward_hook(note), last.register_forward_hook(note):
        return Grids(network(images), *grids)

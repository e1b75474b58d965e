"""Takes a pretrained backbone apart where a detector needs its feature maps."""

from typing import NamedTuple

import torch
from torch import nn

from guess_solo.errors import InputError
from guess_solo.models.small import NarrowNet

RESNET_STAGES = ("layer1", "layer2", "layer3", "layer4")
PROBE_SIDE = 128


class Stage(NamedTuple):
    layers: nn.Module
    channels: int
    stride: int
    """The pixels of the image for each position of its output."""


def split_backbone(backbone: nn.Module) -> list[Stage]:
    """The backbone's own modules, so no tensor is copied. The first stage includes the stem."""
    parts = _parts(backbone)
    kept = {id(tensor) for tensor in _tensors(nn.ModuleList(parts)).values()}
    if lost := [name for name, tensor in _tensors(backbone).items() if id(tensor) not in kept]:
        raise InputError(f"The detector has no place for the backbone's {', '.join(lost)}.")

    stages = []
    maps = next(backbone.parameters()).new_zeros(1, 3, PROBE_SIDE, PROBE_SIDE)
    for part in parts:
        with torch.no_grad():
            maps = part.eval()(maps)
        stages.append(Stage(part.train(), maps.shape[1], round(PROBE_SIDE / maps.shape[2])))
    return stages


def _tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    return network.state_dict(keep_vars=True)


def _parts(backbone: nn.Module) -> list[nn.Module]:
    if isinstance(backbone, NarrowNet):
        return [backbone.layers[:2], *backbone.layers[2:]]
    children = dict(backbone.named_children())
    if not children.keys() >= set(RESNET_STAGES):
        raise InputError("A detector needs a ResNet or narrow as its backbone.")
    stem = list(children.values())[: list(children).index("layer1")]
    if isinstance(stem[0], nn.Conv2d) and isinstance(children.get("maxpool"), nn.Identity):
        # A stem for small images keeps their size, which would make every map 16 times as large.
        stem[0].stride, stem[0].padding = (2, 2), (1, 1)
        stem.append(nn.MaxPool2d(3, stride=2, padding=1))
    first, *others = (children[name] for name in RESNET_STAGES)
    return [nn.Sequential(*stem, first), *others]

"""Finds an image size that a pretrained network takes whole.

A layer that moves over its input in strides never looks at what is left after its last full step.
CLIP's ViT-B/32 sees 96 x 96 of 112 x 112 pixels, and gives no error.
"""

import functools
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from guess_solo.config.schema import Config
from guess_solo.config.teacher import Named, is_run
from guess_solo.errors import InputError
from guess_solo.models.backbones import OURS, RESNETS, pretrained_settings
from guess_solo.runs.pretrained import named_architecture, timm_weights
from guess_solo.solo.backbones import Architecture

USUAL_STRIDES = (1, 16, 32, 64)
"""Strides of whole networks. A size is tried at the next multiple of each, and of the patch."""
MIN_PATCHES = 7
"""The fewest patches along a side, which is what ViT-B/32 has at its own size."""


class StridedLayer(NamedTuple):
    """What a convolution or a pooling layer does to its input."""

    stride: int
    left_over: int
    """Rows or columns that it does not reach."""


def whole_size(network: str, least: int, is_asked_for: bool = False) -> int:
    """The first size from `least` on that timm's `NAME[=FILE]` takes whole, or else its own.

    Unless `least` `is_asked_for`, the size also holds `MIN_PATCHES` of the network's patches.
    """
    name, file = Named.parse(network)
    if name in RESNETS:  # They pad, and so take any size.
        return least
    settings = pretrained_settings(name)
    native = max(settings.input_size[1:])
    first = _strided_layers(Architecture(name, least))
    patch = (first or _strided_layers(Architecture(name, native)) or [StridedLayer(1, 0)])[0].stride
    start = least if is_asked_for else max(least, min(MIN_PATCHES * patch, native))
    sizes = {-(-start // stride) * stride for stride in (patch, *USUAL_STRIDES)} - {native}
    for size in sorted(size for size in sizes if not start <= native < size):
        architecture = Architecture(name, size)
        layers = first if size == least else _strided_layers(architecture)
        is_whole = layers is not None and not any(layer.left_over for layer in layers)
        if is_whole and (not settings.fixed_input_size or _weights_fit(architecture, file)):
            return size
    return native


def check_sizes(cfg: Config) -> None:
    """Refuse a size at which a network's patches would leave out the last rows or columns."""
    student = replace(Architecture.of(cfg), small_sizes=())
    _check_patches(student, "augmentations.0.crop_size")
    for network in itertools.filterfalse(is_run, cfg.teacher.networks):
        size = cfg.teacher.size or student.size
        name, provenance = Named.parse(network).name, cfg.teacher.provenance_of(network)
        _check_patches(named_architecture(name, size, student.channels, provenance), "teacher.size")


def _check_patches(architecture: Architecture, key: str) -> None:
    layers = None if architecture.name in (*OURS, *RESNETS) else _strided_layers(architecture)
    if layers and (first := layers[0]).left_over and first.stride > 2:
        raise InputError(
            f"{architecture.name} cuts an image into patches of {first.stride} px, so at "
            f"{architecture.size} px it would never see the last {first.left_over}. Choose another "
            f"size, such as {key}={max(architecture.shape[1:]) + first.stride - first.left_over}."
        )


@functools.cache
@torch.no_grad()
def _strided_layers(architecture: Architecture) -> list[StridedLayer] | None:
    """A network's strided layers in the order of a pass. None if it cannot take its size."""
    layers: list[StridedLayer] = []

    def note(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        values = (layer.kernel_size, layer.stride, layer.padding, getattr(layer, "dilation", 1))
        kernel, stride, padding, dilation = (
            v[0] if isinstance(v, tuple | list) else v for v in values
        )
        if kernel > 1 and stride > 1:  # A shortcut's 1 x 1 convolution skips what its branch sees.
            reach = dilation * (kernel - 1) + 1 - padding
            sides = zip(inputs[0].shape[2:], output.shape[2:], strict=True)
            layers.append(
                StridedLayer(stride, max(0, *(a - (b - 1) * stride - reach for a, b in sides)))
            )

    try:
        with torch.random.fork_rng(devices=[]):
            network = architecture.build().eval()
    except Exception:  # Each of timm's constructors has its own way to refuse a size.
        return None
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d):
            layer.register_forward_hook(note)
    network(torch.zeros(1, *architecture.shape))
    return layers


def _weights_fit(architecture: Architecture, file: str | None) -> bool:
    """Whether timm's weights load at this size. It resizes only some position tables."""
    try:
        timm_weights(architecture, file)
    except InputError as error:
        if not isinstance(error.__cause__, InputError):  # They could not be had at all.
            raise
        return False
    return True

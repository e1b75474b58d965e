"""Networks from a latent vector back to an image of any size."""

import math

import torch
from torch import Tensor, nn
from torchvision.models import ResNet

from guess_solo.models.sizes import Shape
from guess_solo.models.small import conv_block

SEED_SIZE = 4
Sides = tuple[int, ...]


def create_decoder(backbone: nn.Module, features: int, latent: int, shape: Shape) -> nn.Module:
    """Mirror a ResNet stage by stage. Any other backbone gets a plain convolutional decoder."""
    if isinstance(backbone, ResNet):
        return _mirrored_decoder(backbone, features, latent, shape)
    return _general_decoder(features, latent, shape)


class _FirstMap(nn.Module):
    """Undoes the pooling: a linear layer to a map of at most 4 x 4, stretched to `size`."""

    def __init__(self, latent: int, channels: int, size: Sides) -> None:
        super().__init__()
        seed = tuple(min(side, SEED_SIZE) for side in size)
        self.shape = (*seed, channels)
        self.linear = nn.Linear(latent, math.prod(self.shape))
        self.stretch = _resize(seed, size)

    def forward(self, latents: Tensor) -> Tensor:
        # Channels come last in memory, as the convolutions that follow want them.
        maps = self.linear(latents).unflatten(1, self.shape).permute(0, 3, 1, 2)
        return self.stretch(maps.relu())


class _Upsample(nn.Upsample):
    """Repeats values in their own type. CUDA's autocast would make them fp32, twice as large."""

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=False):
            return super().forward(maps)


def _resize(size: Sides, new_size: Sides) -> nn.Module:
    return nn.Identity() if size == new_size else _Upsample(size=new_size)


def _halve(size: Sides) -> Sides:
    return tuple(math.ceil(side / 2) for side in size)


def _mirrored_decoder(resnet: ResNet, features: int, latent: int, shape: Shape) -> nn.Module:
    image_size = shape[1:]
    is_strided = resnet.conv1.stride[0] > 1
    stem_size = _halve(image_size) if is_strided else image_size
    size = _halve(stem_size) if is_strided else stem_size

    # Walk the encoder forwards, and put each part's mirror image in front of those so far.
    kernel = resnet.conv1.kernel_size[0]
    layers: list[nn.Module] = [
        _resize(size, image_size),
        nn.Conv2d(resnet.conv1.out_channels, shape[0], kernel, padding=kernel // 2),
    ]
    for block in (*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4):
        new_size = _halve(size) if block.stride > 1 else size
        layers = [_mirrored_block(block), _resize(new_size, size), *layers]
        size = new_size
    return nn.Sequential(_FirstMap(latent, features, size), *layers)


def _mirrored_block(block: nn.Module) -> nn.Module:
    """A residual block of the same kind, from the block's output channels to its input's."""
    convolutions = [layer for layer in block.children() if isinstance(layer, nn.Conv2d)]
    inputs, outputs = convolutions[-1].out_channels, convolutions[0].in_channels
    shortcut = None
    if inputs != outputs:
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))
    kind = type(block)
    return kind(inputs, outputs // kind.expansion, downsample=shortcut)  # type: ignore[attr-defined]


def _general_decoder(features: int, latent: int, shape: Shape) -> nn.Module:
    sizes = [_halve(shape[1:])]
    while max(sizes[0]) > SEED_SIZE:
        sizes.insert(0, _halve(sizes[0]))

    channels = min(max(features // 2, 16), 512)
    layers: list[nn.Module] = [_FirstMap(latent, channels, sizes[0])]
    for size in sizes[1:]:
        narrower = max(channels // 2, 16)
        layers += [conv_block(channels, narrower), _Upsample(size=size)]
        channels = narrower
    # Predicting 2 x 2 pixels a position spares a wide map at full size, the costliest part.
    to_pixels = [nn.Conv2d(channels, shape[0] * 4, 3, padding=1), nn.PixelShuffle(2)]
    doubled = tuple(2 * side for side in sizes[-1])
    return nn.Sequential(*layers, *to_pixels, _resize(doubled, shape[1:]))

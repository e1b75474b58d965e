"""Backbones that are small enough to train on a CPU. A model card quotes their source."""

import torch
from torch import nn


def conv_block(inputs: int, outputs: int, stride: int = 1, side: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class NarrowNet(nn.Module):
    """Four convolutions, from `width` to 8 x `width` channels."""

    def __init__(self, width: int = 32, channels: int = 3) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv_block(channels, width, stride=2),
            conv_block(width, 2 * width, stride=2),
            conv_block(2 * width, 4 * width, stride=2),
            conv_block(4 * width, 8 * width),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images).mean(dim=(2, 3))


class ShallowNet(nn.Module):
    """Three convolutions that see 15 px, and the means of their maps over four soft regions.

    A region is alike on the left and the right, so no feature is spent on a mirror image.
    """

    def __init__(self, width: int = 64, channels: int = 3) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv_block(channels, width, stride=2, side=5),
            nn.AvgPool2d(2),
            conv_block(width, 3 * width),
            conv_block(3 * width, 2 * width, side=1),
        )
        # The top, the centre, the bottom and both sides, as shares of the image. Each has its
        # distance from the top, its height, its distance from the middle and its width.
        self.regions = nn.Buffer(
            torch.tensor([
                [0.15, 0.15, 0.0, 0.25],
                [0.50, 0.15, 0.0, 0.20],
                [0.85, 0.15, 0.0, 0.25],
                [0.50, 0.30, 0.5, 0.12],
            ])
        )  # fmt: skip

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.layers(images)
        y, x = ((torch.arange(side, device=maps.device) + 0.5) / side for side in maps.shape[2:])
        top, height, aside, width = self.regions.T[..., None, None]
        distances = ((y[:, None] - top) / height) ** 2 + (((x - 0.5).abs() - aside) / width) ** 2
        weights = (-distances / 2).flatten(1).softmax(dim=1).expand(maps.shape[0], -1, -1)
        return weights.bmm(maps.permute(0, 2, 3, 1).flatten(1, 2)).flatten(1)

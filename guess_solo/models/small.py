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
        return self.pooled(self.layers(images))

    def pooled(self, maps: torch.Tensor) -> torch.Tensor:
        y, x = ((torch.arange(side, device=maps.device) + 0.5) / side for side in maps.shape[2:])
        top, height, aside, width = self.regions.T[..., None, None]
        distances = ((y[:, None] - top) / height) ** 2 + (((x - 0.5).abs() - aside) / width) ** 2
        weights = (-distances / 2).flatten(1).softmax(dim=1).expand(maps.shape[0], -1, -1)
        return weights.bmm(maps.permute(0, 2, 3, 1).flatten(1, 2)).flatten(1)


class TexturedNet(ShallowNet):
    """`ShallowNet`'s weights, with its last two layers' maps pooled, and then the image's texture.

    The texture is nearly the matrix logarithm of the second moment of the image's 3 x 3 patches.
    It needs no weights, and keeps the faint patterns and the colours that a short training misses.
    """

    def __init__(self, width: int = 64, channels: int = 3) -> None:
        super().__init__(width, channels)
        self.both_maps = nn.Identity()  # A place for hooks.

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        middle = self.layers[:-1](images)
        features = self.pooled(self.both_maps(torch.cat([self.layers[-1](middle), middle], dim=1)))
        return torch.cat([features, self.texture(images).to(features.dtype)], dim=1)

    def texture(self, images: torch.Tensor, presence: torch.Tensor | float = 1) -> torch.Tensor:
        """`presence` scales the say of each patch, as N x (H - 2) x (W - 2)."""
        with torch.autocast("cpu" if images.is_meta else images.device.type, enabled=False):
            moment = self._moment(images.float(), presence)
            side = moment.shape[1]
            identity = torch.eye(side, device=images.device)
            # Rounding must leave no eigenvalue below zero.
            trace = (moment * identity).sum(dim=(1, 2), keepdim=True)
            root = (moment + (1e-4 + 1e-5 * trace) * identity) / trace
            # Three square roots by Newton-Schulz steps, since ONNX has no eigenvalues.
            for steps in (18, 11, 7):
                inverse = identity.expand_as(root)
                for _ in range(steps):
                    step = 1.5 * identity - 0.5 * inverse @ root
                    root, inverse = root @ step, step @ inverse
            logarithm = 8 * (root * trace**0.125 - identity)
            return torch.cat([logarithm[:, row, row:] for row in range(side)], dim=1)

    def _moment(self, images: torch.Tensor, presence: torch.Tensor | float) -> torch.Tensor:
        """Of each patch's values and a constant 1. Central patches count most."""
        if images.shape[1] > 3:  # Neighbouring bands are averaged.
            images = torch.stack([bands.mean(dim=1) for bands in images.tensor_split(3, dim=1)], 1)
        height, width = images.shape[2] - 2, images.shape[3] - 2
        shifts = [images[..., y : y + height, x : x + width] for y in range(3) for x in range(3)]
        patches = torch.cat([*shifts, torch.ones_like(shifts[0][:, :1])], dim=1)
        y, x = (torch.linspace(-1, 1, n, device=images.device) ** 2 for n in (height, width))
        weights = (-y[:, None] - x).exp()[None] * presence
        weights = weights / weights.sum(dim=(1, 2), keepdim=True)
        return (patches * weights[:, None]).flatten(2) @ patches.flatten(2).transpose(1, 2)

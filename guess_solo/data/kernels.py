"""Image operations on a whole batch, with other parameters for each image.

Images are N x C x H x W floats from 0 to 255, and parameters have one entry an image.
"""

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as tv

from guess_solo.data.pictures import RGB, WHITE
from guess_solo.models.resizing import bicubic_weights


def resized_crop(images: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut out each box (top, left, height, width) and resize it with Pillow's bicubic filter."""
    top, left, height, width = boxes.T
    rows = bicubic_weights(top, height, images.shape[2], size[0])
    columns = bicubic_weights(left, width, images.shape[3], size[1])
    return _filter(images, rows, columns)


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    rows, columns = (_gaussian_weights(sigma, size) for size in images.shape[2:])
    return _filter(images, rows, columns)


def _gaussian_weights(sigma: Tensor, size: int) -> Tensor:
    pixels = torch.arange(size, device=sigma.device)
    return (-((pixels[:, None] - pixels) / sigma[:, None, None]).square() / 2).softmax(dim=2)


def _filter(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """A separable filter as two matrix products. Like Pillow, it clips after each."""
    across = (images.flatten(1, 2) @ columns.mT).clamp_(0, WHITE).unflatten(1, images.shape[1:3])
    return (rows[:, None] @ across).clamp_(0, WHITE)


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor.view(-1, 1, 1, 1)).clamp_(0, WHITE)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(grey(images).mean(dim=(2, 3), keepdim=True), images, factor)


def saturation(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(grey(images), images, factor)


def _blend(neutral: Tensor, images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(neutral, images, factor.view(-1, 1, 1, 1)).clamp_(0, WHITE)


def hue(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate HSV's hue, which leaves each pixel's lowest and highest channel values as they are."""
    red, green, blue = images.split(1, dim=1)
    low, high = images.amin(dim=1, keepdim=True), images.amax(dim=1, keepdim=True)
    chroma = high - low
    # The distance from red round the colour hexagon, whose sides are `chroma` long.
    angle = ((high - red) + (green - low) + (blue - low)).copysign_(green - blue)
    angle = angle / (6 * chroma).clamp_(min=1e-6) + turns.view(-1, 1, 1, 1)
    primaries = torch.arange(3, device=images.device).view(1, 3, 1, 1) / 3
    from_primary = angle - primaries
    from_primary = from_primary.sub_(from_primary.round()).abs_()
    return torch.addcmul(low, chroma, from_primary.mul_(-6).add_(2).clamp_(0, 1))


def grey(images: Tensor) -> Tensor:
    """One channel: by ITU-R 601-2 for RGB, and otherwise the mean."""
    return tv.rgb_to_grayscale(images) if images.shape[1] == RGB else images.mean(1, keepdim=True)


def solarise(images: Tensor) -> Tensor:
    return torch.minimum(images, WHITE - images)


def equalise(images: Tensor) -> Tensor:
    return tv.equalize(images.round().byte()).float()

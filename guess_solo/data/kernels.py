"""Image operations on a whole batch, with other parameters for each image.

Images are N x C x H x W floats from 0 to 255, and parameters are N x 1 x 1 x 1. Names that end in
an underscore work in place. Each is few operations, as a GPU's host pays for every one.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import functional as tv

from guess_solo.data.pictures import RGB, WHITE
from guess_solo.models.sizes import bicubic_weights

LUMA = (0.2989, 0.587, 0.114)  # ITU-R 601-2, as in torchvision.


def resized_crop(images: Tensor, boxes: list[Tensor], size: tuple[int, int]) -> Tensor:
    """Cut out each box and resize it with Pillow's bicubic filter.

    A box is the rows below it, the columns to its right, its height and its width.
    """
    (below, right, height, width), whole = boxes, images.shape[2:]
    rows = _resizers(whole[0], size[0], images.device)[height, below]
    columns = _resizers(whole[1], size[1], images.device)[width, right]
    return _filter(images, rows, columns)


@functools.lru_cache(maxsize=8)
def _resizers(inputs: int, outputs: int, device: torch.device) -> Tensor:
    """The matrices that resize a stretch of pixels, by its length and the pixels after it."""
    lengths = torch.arange(inputs + 1).clamp(min=1)
    weights = bicubic_weights(inputs - lengths, lengths, inputs, outputs)
    return F.pad(weights, (0, inputs)).to(device).unfold(2, inputs, 1).transpose(1, 2)


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    return _filter(images, *(_gaussian_weights(sigma, side) for side in images.shape[2:]))


def _gaussian_weights(sigma: Tensor, side: int) -> Tensor:
    offsets = torch.arange(1 - side, side, device=sigma.device)
    # The floor keeps products away from denormal numbers, which a CPU is slow at.
    taps = (offsets / sigma.view(-1, 1)).square_().div_(-2).clamp_(min=-30).exp_()
    weights = taps.unfold(1, side, 1).flip(1)
    return weights.div_(weights.sum(dim=2, keepdim=True))


def _filter(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """A separable filter as two matrix products. Like Pillow, it clips after each."""
    across = images.flatten(1, 2).bmm(columns.mT).clamp_(0, WHITE).unflatten(1, images.shape[1:3])
    return (rows[:, None] @ across).clamp_(0, WHITE)


def blend_(images: Tensor, factor: Tensor, of_grey: Tensor, of_mean: Tensor) -> None:
    """Brightness, saturation or contrast: the image, its grey and that one's mean, added up."""
    shades = grey(images)
    rest = torch.addcmul(shades.mean(dim=(2, 3), keepdim=True).mul_(of_mean), shades, of_grey)
    torch.addcmul(rest, images, factor, out=images).clamp_(0, WHITE)


def hue_(images: Tensor, turns: Tensor) -> None:
    """Rotate HSV's hue, which leaves each pixel's lowest and highest channel values as they are."""
    red, green, blue = images.split(1, dim=1)
    low = images.amin(dim=1, keepdim=True)
    chroma = images.amax(dim=1, keepdim=True).sub_(low)
    # The distance from red round the colour hexagon, whose sides are `chroma` long.
    angle = (green + blue).sub_(red).sub_(low).add_(chroma).copysign_(green - blue)
    angle = torch.addcdiv(turns, angle, chroma.clamp(min=1e-3), value=1 / 6)
    away = angle - _by_channel((0, 1 / 3, 2 / 3), images.device)
    shares = torch.rsub(away.sub_(away.round()).abs_(), 2, alpha=6).clamp_(0, 1)
    torch.addcmul(low, chroma, shares, out=images)


def grey(images: Tensor) -> Tensor:
    """One channel: the luma of RGB, and otherwise the mean."""
    if images.shape[1] != RGB:
        return images.mean(dim=1, keepdim=True)
    return (images * _by_channel(LUMA, images.device)).sum(dim=1, keepdim=True)


def solarise(images: Tensor) -> Tensor:
    return torch.minimum(images, WHITE - images)


def equalise(images: Tensor) -> Tensor:
    return tv.equalize(images.round().byte()).float()


def flip(images: Tensor) -> Tensor:
    return images.flip(3)


def normalise_(images: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    shift, scale = (
        _by_channel(tuple(WHITE * x for x in statistic), images.device) for statistic in (mean, std)
    )
    return images.sub_(shift).div_(scale)


@functools.lru_cache(maxsize=64)
def _by_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(-1, 1, 1).to(device)

"""An image's size, and Pillow's bicubic resizing as matrix products that run on any device."""

import torch
from torch import Tensor

Size = int | tuple[int, int]
"""The side of a square, or a height and a width."""

Shape = tuple[int, int, int]
"""Channels, height and width."""


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def bicubic_weights(start: Tensor, length: Tensor, inputs: int, outputs: int) -> Tensor:
    """For each image, the matrix that resizes a stretch of its rows or columns."""
    step = (length / outputs)[:, None, None]
    centres = (torch.arange(outputs, device=start.device)[:, None] + 0.5) * step
    pixels = torch.arange(inputs, device=start.device) + 0.5 - start[:, None, None]
    return cubic(pixels, centres, step, length[:, None, None])


def cubic(pixels: Tensor, centres: Tensor, step: Tensor, length: Tensor) -> Tensor:
    """The weights of the `pixels` from 0 to `length`, for outputs that lie `step` apart."""
    # The filter widens when it shrinks an image, which is what antialiases.
    x = (pixels - centres).div_(step.clamp(min=1)).abs_()
    # Keys' cubic with a = -0.5, as two pieces that are each zero beyond their own interval.
    near, far = x.clamp(max=1), x.clamp(1, 2)
    weights = (near - 1) * ((1.5 * near - 1) * near - 1) - (far - 1) * (far - 2).square() / 2
    weights *= (pixels > 0) & (pixels < length)
    return weights / weights.sum(dim=-1, keepdim=True)


def resized(images: Tensor, size: Size) -> Tensor:
    """N x C x H x W images at another size, without clipping."""
    if images.shape[2:] == sides(size):
        return images
    start = torch.zeros(1, device=images.device)
    rows, columns = (
        bicubic_weights(start, start + old, old, new)[0]
        for old, new in zip(images.shape[2:], sides(size), strict=True)
    )
    layout = torch.contiguous_format if images.is_mps else torch.channels_last
    return (rows @ images @ columns.T).contiguous(memory_format=layout)

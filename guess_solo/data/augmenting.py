"""solo-learn's augmentations, on a batch at a time and on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from guess_solo.config.views import View
from guess_solo.data import kernels
from guess_solo.data.choices import Choices
from guess_solo.data.dice import Rolls, crop_boxes
from guess_solo.models.sizes import sides

CACHED_VALUES = 2**21
"""A CPU takes so many at a time, as it is far faster while they stay in its cache."""


def augment(
    pixels: Tensor, rows: np.ndarray, numbers: np.ndarray, view: View, is_cut: bool = False
) -> Tensor:
    """A view of these `rows` of N x H x W x C `pixels`, each by its own row of random `numbers`.

    `is_cut` says that the pixels are the crops already.
    """
    (height, width), device = sides(view.crop_size), pixels.device
    views = torch.empty(len(rows), pixels.shape[3], height, width, device=device)
    step = max(1, CACHED_VALUES // views.stride(0)) if device.type == "cpu" else len(rows)
    with torch.autocast(device.type, enabled=False):
        for start in range(0, len(rows), step):
            own = slice(start, start + step)
            _fill(views[own], pixels, rows[own], Rolls.of(numbers[own]), view, is_cut)
    return views


def _fill(
    views: Tensor, pixels: Tensor, rows: np.ndarray, rolls: Rolls, view: View, is_cut: bool
) -> None:
    choices, whole = Choices(rolls, view), pixels.shape[1:3]
    places = [choices.order.argsort(), rows[choices.order], *choices.steps.values()]
    if not is_cut:
        corners, sizes = np.hsplit(crop_boxes(rolls, view, *whole)[choices.order], 2)
        places += [*(whole - corners - sizes).T, *sizes.T]
    unsorted, sources, *chosen = send(places, torch.int64, views.device)
    values = [choices.sigmas, *(own for turn in choices.turns for own in turn.values)]
    sigmas, *amounts = send([own.reshape(-1, 1, 1, 1) for own in values], views.dtype, views.device)

    images = pixels.index_select(0, sources).permute(0, 3, 1, 2).contiguous().float()
    if not is_cut:
        images = kernels.resized_crop(images, chosen[-4:], sides(view.crop_size))
    for turn in choices.turns:
        kernel = kernels.hue_ if turn.is_hue else kernels.blend_
        kernel(images[turn.start : turn.stop], *(amounts.pop(0) for _ in turn.values))
    for name, own in zip(choices.steps, chosen, strict=False):
        made = getattr(kernels, name)(images.index_select(0, own), *[sigmas] * (name == "blur"))
        images.index_copy_(0, own, made.expand(-1, *images.shape[1:]))
    torch.index_select(kernels.normalise_(images, view.mean, view.std), 0, unsorted, out=views)


def send(arrays: Sequence[np.ndarray], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """In one copy. Only CUDA may take it later: MPS would read the memory after it is freed."""
    joined, is_cuda = torch.as_tensor(np.concatenate(arrays), dtype=dtype), device.type == "cuda"
    joined = (joined.pin_memory() if is_cuda else joined).to(device, non_blocking=is_cuda)
    return list(joined.split([len(own) for own in arrays]))

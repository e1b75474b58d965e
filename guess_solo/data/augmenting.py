"""solo-learn's augmentations, on a batch at a time and on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from guess_solo.config.views import View
from guess_solo.data import kernels
from guess_solo.data.choices import Choices
from guess_solo.data.randoms import ViewRandoms, crop_boxes
from guess_solo.models.sizes import sides

CACHED_VALUES = 2**21
"""The most values that a CPU works on at a time. It is far faster while they stay in its cache."""


def augment(
    pixels: Tensor,
    rows: np.ndarray,
    numbers: np.ndarray,
    view: View,
    is_cut: bool = False,
    is_whole: bool = False,
) -> Tensor:
    """A view of these `rows` of N x H x W x C `pixels`, each by its own row of random `numbers`.

    `is_cut` says that the pixels are the crops already. `is_whole` is that of `crop_boxes`.
    """
    (height, width), device = sides(view.crop_size), pixels.device
    _, old_height, old_width, channels = pixels.shape
    views = torch.empty(len(rows), channels, height, width, device=device)
    step = max(1, CACHED_VALUES // views.stride(0)) if device.type == "cpu" else len(rows)
    with torch.autocast(device.type, enabled=False):
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            randoms = ViewRandoms.of(numbers[part])
            boxes = None if is_cut else crop_boxes(randoms, view, old_height, old_width, is_whole)
            _fill(views[part], pixels, rows[part], Choices(randoms, view), view, boxes)
    return views


def _fill(
    views: Tensor,
    pixels: Tensor,
    rows: np.ndarray,
    choices: Choices,
    view: View,
    boxes: np.ndarray | None,
) -> None:
    places = [choices.order.argsort(), rows[choices.order], *choices.steps.values()]
    if boxes is not None:
        corners, sizes = np.hsplit(boxes[choices.order], 2)
        places += [*(pixels.shape[1:3] - corners - sizes).T, *sizes.T]
    unsorted, sources, *chosen = send(places, torch.int64, views.device)
    values = [choices.sigmas, *(value for turn in choices.turns for value in turn.values)]
    sigmas, *amounts = send(
        [value.reshape(-1, 1, 1, 1) for value in values], views.dtype, views.device
    )

    images = pixels.index_select(0, sources).permute(0, 3, 1, 2).contiguous().float()
    if boxes is not None:
        images = kernels.resized_crop(images, chosen[-4:], sides(view.crop_size))
    for turn in choices.turns:
        kernel = kernels.hue_ if turn.is_hue else kernels.blend_
        kernel(images[turn.start : turn.stop], *(amounts.pop(0) for _ in turn.values))
    for name, part in zip(choices.steps, chosen, strict=False):
        made = getattr(kernels, name)(images.index_select(0, part), *[sigmas] * (name == "blur"))
        images.index_copy_(0, part, made.expand(-1, *images.shape[1:]))
    torch.index_select(kernels.normalise_(images, view.mean, view.std), 0, unsorted, out=views)


def send(arrays: Sequence[np.ndarray], dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """Move arrays to a device in one copy. Only CUDA may do so later: MPS would read too late."""
    joined, is_cuda = torch.as_tensor(np.concatenate(arrays), dtype=dtype), device.type == "cuda"
    joined = (joined.pin_memory() if is_cuda else joined).to(device, non_blocking=is_cuda)
    return list(joined.split([len(array) for array in arrays]))

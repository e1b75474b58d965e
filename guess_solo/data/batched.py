"""solo-learn's views, made a batch at a time on the training device.

Every random choice is made on the host, from the seed of each image. So the views do not depend on
how a batch is spread over ranks, and the host never waits for the device.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.v2 import functional as tv

from guess_solo.config.views import ColorJitter, RandomResizedCrop, View
from guess_solo.data import kernels
from guess_solo.data.image_set import ImageSet
from guess_solo.data.members import Members
from guess_solo.data.pictures import RGB
from guess_solo.data.streams import Draw
from guess_solo.models.sizes import sides

Batch = tuple[Tensor, list[Tensor], Tensor]
"""As solo-learn's methods take it: indices, views, labels."""

# What solo-learn and torchvision fix.
ASPECT_RATIOS = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 10
BLUR_SIGMAS = (0.1, 2.0)


def can_batch(images: ImageSet, augmentations: Sequence[View]) -> bool:
    return images.pixels is not None and not any(view.rand_augment.prob for view in augmentations)


class Dice:
    """Uniform random numbers, a row for each image, that depend on that image's seed alone."""

    PER_VIEW = 2 * CROP_ATTEMPTS + 17

    def __init__(self, seeds: Sequence[int], views: int) -> None:
        rolls = [np.random.default_rng(seed).random(views * self.PER_VIEW) for seed in seeds]
        self.rolls = np.stack(rolls)

    def uniform(self, low: float = 0, high: float = 1, count: int = 1) -> np.ndarray:
        rolls, self.rolls = np.hsplit(self.rolls, [count])
        return low + (high - low) * (rolls if count > 1 else rolls[:, 0])

    def chance(self, probability: float) -> np.ndarray:
        return self.uniform() < probability


class BatchedViews(Dataset[Batch]):
    """Keeps decoded images of one size on `device`, and gives whole batches."""

    def __init__(
        self,
        images: ImageSet,
        augmentations: Sequence[View],
        device: torch.device,
        with_canonical: bool = False,
    ) -> None:
        assert images.pixels is not None
        is_whole = np.array_equal(images.rows, np.arange(len(images.pixels)))
        self.pixels = torch.from_numpy(images.pixels if is_whole else images.pixels[images.rows])
        self.pixels = self.pixels.to(device)
        self.labels = torch.from_numpy(images.labels).to(device)
        self.members = Members(images, augmentations, with_canonical)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitems__(self, draws: Sequence[Draw]) -> Batch:
        views = self.members.views
        dice = Dice([seed for _, seed in draws], len(views))
        chosen = np.array([self.members.rows(*draw) for draw in draws]).T.copy()
        rows, orbits = (
            _send(chosen, self.pixels),
            _send(self.members.orbits[chosen[0]], self.pixels),
        )
        with torch.autocast(rows.device.type, enabled=False):
            images = (self.pixels[own].permute(0, 3, 1, 2).contiguous().float() for own in rows)
            made = [augment(own, view, dice) for own, view in zip(images, views, strict=True)]
        return orbits, made, self.labels[rows[0]]


def augment(images: Tensor, view: View, dice: Dice) -> Tensor:
    """Saturation, hue and grey are left out unless the channels are red, green and blue."""
    boxes = crop_boxes(dice, view.rrc, *images.shape[2:])
    if not view.rrc.enabled and not isinstance(view.crop_size, int):
        boxes[:] = 0, 0, *images.shape[2:]
    images = kernels.resized_crop(images, _send(boxes, images).float(), sides(view.crop_size))
    _jitter(images, view.color_jitter, dice)
    _apply(images, dice.chance(view.grayscale.prob * (images.shape[1] == RGB)), kernels.grey)
    _apply(images, dice.chance(view.gaussian_blur.prob), kernels.blur, dice.uniform(*BLUR_SIGMAS))
    _apply(images, dice.chance(view.solarization.prob), kernels.solarise)
    _apply(images, dice.chance(view.equalization.prob), kernels.equalise)
    _apply(images, dice.chance(view.horizontal_flip.prob), tv.horizontal_flip)
    statistics = kernels.WHITE * np.array([view.mean, view.std], np.float32)
    mean, std = _send(statistics, images)[..., None, None]
    return images.sub_(mean).div_(std)


def crop_boxes(dice: Dice, crop: RandomResizedCrop, height: int, width: int) -> np.ndarray:
    """Top, left, height and width, distributed as torchvision's `RandomResizedCrop` draws them."""
    area = height * width * dice.uniform(crop.crop_min_scale, crop.crop_max_scale, CROP_ATTEMPTS)
    low, high = map(math.log, ASPECT_RATIOS)
    ratio = np.exp(dice.uniform(low, high, CROP_ATTEMPTS))
    attempts = np.sqrt(np.stack([area / ratio, area * ratio], axis=2)).round()
    whole = np.array([height, width])
    fits = ((attempts > 0) & (attempts <= whole)).all(axis=2) & crop.enabled
    found = attempts[np.arange(len(fits)), fits.argmax(axis=1)]
    corner = np.floor(dice.uniform(count=2) * (whole - found + 1))

    # If no attempt fits, the largest central box of an allowed ratio. Without cropping, a square.
    central = np.minimum(whole, np.round(whole[::-1] * (ASPECT_RATIOS[1] if crop.enabled else 1)))
    fallback = np.concatenate([(whole - central) // 2, central])
    boxes = np.where(fits.any(axis=1, keepdims=True), np.hstack([corner, found]), fallback)
    return boxes.astype(np.float32)


def _jitter(images: Tensor, jitter: ColorJitter, dice: Dice) -> None:
    """Four adjustments, in an order of each image's own."""

    def factor(strength: float) -> np.ndarray:
        return dice.uniform(max(0, 1 - strength), 1 + strength)

    is_rgb = images.shape[1] == RGB
    steps = [
        (kernels.brightness, jitter.brightness, factor(jitter.brightness)),
        (kernels.contrast, jitter.contrast, factor(jitter.contrast)),
        (kernels.saturation, jitter.saturation * is_rgb, factor(jitter.saturation)),
        (kernels.hue, jitter.hue * is_rgb, dice.uniform(-jitter.hue, jitter.hue)),
    ]
    chosen, order = dice.chance(jitter.prob), dice.uniform(count=len(steps)).argsort(axis=1)
    for turn in order.T:
        for step, (kernel, strength, amounts) in enumerate(steps):
            if strength:
                _apply(images, chosen & (turn == step), kernel, amounts)


def _apply(
    images: Tensor,
    chosen: np.ndarray,
    kernel: Callable[..., Tensor],
    *parameters: np.ndarray,
) -> None:
    """Replace the chosen images by the kernel's output."""
    if chosen.any():
        rows = _send(np.flatnonzero(chosen), images)
        own = [_send(values[chosen].astype(np.float32), images) for values in parameters]
        output = kernel(images.index_select(0, rows), *own)
        images.index_copy_(0, rows, output.expand(-1, images.shape[1], -1, -1))


def _send(values: np.ndarray, beside: Tensor) -> Tensor:
    return torch.from_numpy(values).to(beside.device, non_blocking=True)

"""How a picture becomes a backbone's input, when nothing is augmented."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from guess_solo.config.bands import Bands
from guess_solo.config.views import View
from guess_solo.data.bands import scaled
from guess_solo.data.boxes import Box
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import RGB, WHITE, Picture, as_picture, as_raw, as_tensor, shown_bands
from guess_solo.data.workers import worker_options
from guess_solo.models.sizes import Shape, Size, sides

MAX_ASPECT_RATIO = 32
"""Longer strips are first shortened, or one that is a pixel wide would grow to gigabytes."""
TALL = 16_384
"""An image with more rows loses them before its width is changed, for the same reason."""


@dataclass(frozen=True)
class Preprocessing:
    """Resize, cut out the centre, scale to 0..1 and normalise.

    As in torchvision, one number is the shorter side's new length, and a pair both sides'.
    """

    resize: Size
    crop: Size
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bands: Bands | None = None
    is_whole: bool = False
    """Whether nothing is cut off, however long the image is."""

    @classmethod
    def of(cls, view: View, centre: float | None, bands: Bands | None = None) -> Self:
        """The steps that keep the share `centre` of the shorter side. None squeezes all to fit."""
        if centre is None:
            return cls(sides(view.crop_size), view.crop_size, view.mean, view.std, bands, True)
        height, width = (round(side / centre) for side in sides(view.crop_size))
        resize = height if isinstance(view.crop_size, int) else (height, width)
        return cls(resize, view.crop_size, view.mean, view.std, bands)

    @property
    def shape(self) -> Shape:
        return len(self.mean), *sides(self.crop)

    def __call__(self, image: Any) -> Tensor:
        if self.bands and self.bands.count:
            values = as_raw(image, self.bands.count, self.bands).values
            picture: Picture = scaled(values, self.bands)
        else:
            picture = as_picture(image, len(self.mean))
        return self.normalise(np.stack([self.framed(picture)]))[0]

    def is_framed(self, pixels: np.ndarray) -> bool:
        """Whether `framed` would leave these N x H x W x C values as they are."""
        return pixels.shape[1:3] == sides(self.crop) == sides(self.resize)

    def framed(self, picture: Picture) -> np.ndarray:
        """A picture at the network's size, as H x W x C values from 0 to 255."""
        from torchvision.transforms import functional as tv  # It takes as long to load as torch.

        image = as_tensor(picture[None].copy())[0] if isinstance(picture, np.ndarray) else picture
        _, height, width = tv.get_dimensions(image)
        if self.is_whole:
            # Pillow rounds after each of its two passes, and their order depends on its version.
            first = [self.shape[1], width] if height > TALL else [height, self.shape[2]]
            image = tv.resize(image, first, tv.InterpolationMode.BICUBIC)
        elif max(height, width) > (longest := MAX_ASPECT_RATIO * min(height, width)):
            image = tv.center_crop(image, [min(height, longest), min(width, longest)])
        image = tv.center_crop(
            tv.resize(image, self.resize, tv.InterpolationMode.BICUBIC), self.crop
        )
        if isinstance(image, Tensor):
            return image.clamp(0, WHITE).permute(1, 2, 0).numpy()
        return np.asarray(image)

    def kept_of(self, extent: Box) -> Box:
        """The part of a picture's pixels that `framed` keeps."""
        (width, height), (rows, columns) = extent.size, sides(self.resize)
        if isinstance(self.resize, int):
            width = height = min(width, height)
        crop_rows, crop_columns = sides(self.crop)
        width, height = round(width * crop_columns / columns), round(height * crop_rows / rows)
        left = (extent.left + extent.right - width) // 2
        top = (extent.top + extent.bottom - height) // 2
        return Box(left, top, left + width, top + height)

    def normalise(self, framed: np.ndarray | Tensor, device: torch.device | None = None) -> Tensor:
        mean, std = torch.tensor([self.mean, self.std]).to(device)[..., None, None]
        return (as_tensor(framed, device) / WHITE).sub_(mean).div_(std)

    def restore(self, batch: Tensor) -> np.ndarray:
        """N x H x W x 3 pictures from 0 to 1, from a batch of the network's inputs."""
        pictures = (batch.permute(0, 2, 3, 1).numpy() * self.std + self.mean).clip(0, 1)
        return pictures[..., shown_bands(len(self.mean))]

    def described(self) -> dict[str, Any]:
        steps = {key: getattr(self, key) for key in ("resize", "crop", "mean", "std")}
        channels = "RGB" if len(self.mean) == RGB and not self.bands else len(self.mean)
        steps |= {"interpolation": "bicubic", "channels": channels, "divisor": WHITE}
        if self.bands:
            steps |= {
                "divisor": 1,
                "bands": self.bands.model_dump(exclude={"mean", "std", "numbers", "frames"}),
            }
        return steps


class PlainImages(Dataset[tuple[Tensor, Tensor]]):
    """Each image as its run frames it, at a view's size and with its normalisation."""

    def __init__(self, images: ImageSet, view: View) -> None:
        self.images, self.steps = images, Preprocessing.of(view, images.centre)
        self.is_batched = images.pixels is not None and self.steps.is_framed(images.pixels)
        """Whether the images are in memory at the right size, which leaves workers idle."""

    def __len__(self) -> int:
        return len(self.images)

    def __getitems__(self, rows: list[int]) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self._framed(rows)), torch.from_numpy(self.images.labels[rows])

    def batch(self, rows: list[int]) -> Tensor:
        return self.steps.normalise(self._framed(rows))

    def _framed(self, rows: list[int]) -> np.ndarray:
        if self.is_batched and (pixels := self.images.pixels) is not None:
            return pixels[self.images.rows[rows]]
        return np.stack([self.steps.framed(self.images.picture(row)) for row in rows])

    def loader(
        self, batch_size: int, workers: int, device: torch.device, sampler: Sampler | None = None
    ) -> DataLoader:
        """Batches of inputs, which are normalised on the device, and of their labels."""
        options = worker_options(self, 0 if self.is_batched else workers)
        loader = _Normalising(self, batch_size, sampler=sampler, collate_fn=tuple, **options)
        loader.steps, loader.device = self.steps, device
        return loader


class _Normalising(DataLoader):
    steps: Preprocessing
    device: torch.device

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:  # type: ignore[override]
        for framed, labels in super().__iter__():
            yield self.steps.normalise(framed, self.device), labels.long()

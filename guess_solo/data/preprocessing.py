"""How a picture becomes a backbone's input, when nothing is augmented."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import functional as tv

from guess_solo.data.images import as_shown
from guess_solo.data.options import IMAGENET_STATISTICS, View

MAX_ASPECT_RATIO = 32
"""Beyond it only the middle is resized, or a strip one pixel wide would grow to gigabytes."""


@dataclass(frozen=True)
class Preprocessing:
    """Resize the shorter side, cut out the central square, scale to 0..1 and normalise."""

    resize: int
    crop: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @classmethod
    def of(cls, view: View, centre: float) -> Self:
        mean, std = IMAGENET_STATISTICS
        size = view.crop_size
        return cls(round(size / centre), size, view.mean or mean, view.std or std)

    def __call__(self, image: Image.Image) -> Tensor:
        return self.normalise(np.stack([self.square(as_shown(image))]))[0]

    def square(self, image: Image.Image) -> np.ndarray:
        if max(image.size) > (longest := MAX_ASPECT_RATIO * min(image.size)):
            image = tv.center_crop(image, [min(image.height, longest), min(image.width, longest)])
        resized = tv.resize(image, self.resize, tv.InterpolationMode.BICUBIC)
        return np.asarray(tv.center_crop(resized, self.crop))

    def normalise(self, squares: np.ndarray) -> Tensor:
        """From N x H x W x 3 bytes to N x 3 x H x W floats."""
        batch = torch.from_numpy(squares).permute(0, 3, 1, 2).contiguous() / 255
        return tv.normalize(batch, self.mean, self.std, inplace=True)

    def restore(self, batch: Tensor) -> np.ndarray:
        """From N x 3 x H x W inputs to N x H x W x 3 pictures from 0 to 1."""
        return (batch.permute(0, 2, 3, 1).numpy() * self.std + self.mean).clip(0, 1)

    def described(self) -> dict[str, Any]:
        return asdict(self) | {"interpolation": "bicubic", "channels": "RGB", "divisor": 255}

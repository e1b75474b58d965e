"""Sources that are Python objects: arrays, lists and map-style data sets."""

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from guess_solo.data.pictures import RGB, Picture, channels_last
from guess_solo.data.sources.base import Source
from guess_solo.errors import InputError

IMAGE_KEYS, LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels", "target")


class Pixels(Source):
    """N x H x W x C values from 0 to 255, which views can be made from a batch at a time."""

    _is_thread_safe = True

    def __init__(self, pixels: np.ndarray, names: Sequence[str] = ()) -> None:
        self.pixels, self.names, self.channels = pixels, names, pixels.shape[3]

    def __len__(self) -> int:
        return len(self.pixels)

    def image(self, index: int) -> Picture:
        pixels = self.pixels[index]
        return (
            Image.fromarray(pixels) if (self.channels, pixels.dtype) == (RGB, np.uint8) else pixels
        )

    def name(self, index: int) -> str:
        return self.names[index] if self.names else str(index)

    def _read(self, index: int, draft_side: int | None = None) -> Picture:
        return self.image(index)


class Items(Source):
    """Anything with a length and items: images, `(image, label)` pairs, or dicts of the two."""

    def __init__(self, items: Any, channels: int | None = None) -> None:
        self.items = items
        if not len(items):
            raise InputError("There are no images to read.")
        self.channels = channels or self._count_channels()

    def __len__(self) -> int:
        return len(self.items)

    def image(self, index: int) -> Any:
        return self._item(index)[0]

    def label(self, index: int) -> str | None:
        return self._labels[index]

    def _item(self, index: int) -> tuple[Any, Any]:
        item = self.items[index]
        if isinstance(item, Mapping):
            image = next((item[key] for key in IMAGE_KEYS if key in item), item)
            return image, next((item[key] for key in LABEL_KEYS if key in item), None)
        if isinstance(item, tuple | list):
            return item[0], item[1] if len(item) > 1 else None
        return item, None

    def _count_channels(self) -> int:
        """Grey pictures count as RGB, as they do in a folder."""
        image = self.image(0)
        count = channels_last(image).shape[2] if isinstance(image, np.ndarray | Tensor) else RGB
        return RGB if count == 1 else count

    @functools.cached_property
    def _labels(self) -> list[str | None]:
        labels = [self._class_of(index) for index in range(len(self))]
        if values := [label for label in labels if isinstance(label, float)]:
            self._label_fault = f"Labels such as {values[0]:g} are measurements, and no classes."
        return [label if isinstance(label, str) and not values else None for label in labels]

    def _class_of(self, index: int) -> str | float | None:
        """torchvision's data sets number their classes, and keep the names in `classes`."""
        try:
            label = self._item(index)[1]
        except OSError:  # The image is named and skipped when it is read.
            label = self.items.targets[index] if hasattr(self.items, "targets") else None
        if isinstance(label, np.ndarray | Tensor) and np.prod(label.shape) == 1:
            label = label.item()
        if not isinstance(label, numbers.Real):
            return label if isinstance(label, str) and label else None  # A mask, say, is no class.
        if not float(label).is_integer():
            return None if math.isnan(label) else float(label)
        number, names = int(float(label)), getattr(self.items, "classes", ())
        return None if number < 0 else str(names[number] if number < len(names) else number)

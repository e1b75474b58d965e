"""Sources that are Python objects: arrays, lists and map-style data sets."""

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from guess_solo.data.classes import SEPARATOR, UNUSABLE_FLAGS, as_lists, classes_of, label_of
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

    def is_random(self, index: int) -> bool:
        if not self._has_dicts:
            return False
        flag = self.items[index].get("random")
        return isinstance(flag, bool | np.bool_) and bool(flag)

    @functools.cached_property
    def _has_dicts(self) -> bool:
        return isinstance(self.items, Sequence) and all(isinstance(x, Mapping) for x in self.items)

    def _item(self, index: int) -> tuple[Any, Any]:
        item = self.items[index]
        if isinstance(item, Mapping):
            image = next((item[key] for key in IMAGE_KEYS if key in item), item)
            return image, next((item[key] for key in LABEL_KEYS if key in item), None)
        if isinstance(item, tuple | list):
            return item[0], item[1] if len(item) > 1 else None
        return item, None

    def _count_channels(self) -> int:
        """The first image's channels. Grey pictures count as RGB, as they do in a folder."""
        image = self.image(0)
        count = channels_last(image).shape[2] if isinstance(image, np.ndarray | Tensor) else RGB
        return RGB if count == 1 else count

    @functools.cached_property
    def _labels(self) -> list[str | None]:
        lists = as_lists([self._values_of(index) for index in range(len(self))])
        found = [list(map(self._class_of, classes or ())) for classes in lists]
        if values := [name for names in found for name in names if isinstance(name, float)]:
            self._label_fault = f"Labels such as {values[0]:g} are measurements, and no classes."
            return [None] * len(self)
        if [] in lists:
            self._label_fault = f"The image {lists.index([])} {UNUSABLE_FLAGS}"
            return [None] * len(self)
        return [label_of(str(name) for name in names if name) or None for names in found]

    def _values_of(self, index: int) -> list[Any]:
        """An item's label as a list of numbers and names. A mask or a box, say, gives none."""
        try:
            label = self._item(index)[1]
        except OSError:  # The image is named and skipped when it is read.
            label = self.items.targets[index] if hasattr(self.items, "targets") else None
        is_array = isinstance(label, np.ndarray | np.bool_ | Tensor)
        if is_array and (label.ndim < 2 or np.prod(label.shape) == 1):
            label = label.reshape(-1).tolist()
        values = list(label) if isinstance(label, list | tuple | set) else [label]
        return values if all(isinstance(value, numbers.Real | str) for value in values) else []

    def _class_of(self, value: Any) -> str | float | None:
        """A label's class. torchvision's data sets number theirs, with the names in `classes`."""
        if isinstance(value, str):
            return label_of(classes_of(value)) if SEPARATOR in value else value
        if not float(value).is_integer():
            return None if math.isnan(value) else float(value)
        number, names = int(float(value)), getattr(self.items, "classes", ())
        return None if number < 0 else str(names[number] if number < len(names) else number)

"""Sources that are Python objects: arrays, lists and map-style data sets."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from guess_solo.data.labels import texts_of
from guess_solo.data.pictures import RGB, Picture, channels_last
from guess_solo.data.sources.base import Source
from guess_solo.data.table import Row, Table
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
        is_ordinary = self.channels == RGB and pixels.dtype == np.uint8
        return Image.fromarray(pixels) if is_ordinary else pixels

    def name(self, index: int) -> str:
        return self.names[index] if self.names else str(index)

    def _read(self, index: int, draft_side: int | None = None) -> Picture:
        return self.image(index)


class Items(Source):
    """Anything with a length and items: images, `(image, label)` pairs, or dicts of the two.

    Attributes:
        files: The images' absolute paths, if the items are a list that gives each as a path.
    """

    def __init__(self, items: Any, channels: int | None = None) -> None:
        self.items = items
        if not len(items):
            raise InputError("There are no images to read.")
        self.files = self._paths()
        self.channels = channels or self._count_channels()

    def __len__(self) -> int:
        return len(self.items)

    def image(self, index: int) -> Any:
        return _image_and_label(self.items[index])[0]

    def label(self, index: int) -> str | None:
        return self._labels[index] or None

    def is_random(self, index: int) -> bool:
        flag = self._field(index, "random")
        return isinstance(flag, bool | np.bool_) and bool(flag)

    def group(self, index: int) -> str:
        name = self._field(index, "group")
        return "" if name is None else str(name)

    def _field(self, index: int, key: str) -> Any:
        item = self.items[index] if isinstance(self.items, list | tuple) else None
        return item.get(key) if isinstance(item, Mapping) else None

    @functools.cached_property
    def _labels(self) -> list[str]:
        values = _listed_targets(self.items)
        if values is None:
            values = [self._target(index) for index in range(len(self))]
        return texts_of(values, getattr(self.items, "classes", ()))

    def _target(self, index: int) -> Any:
        try:
            return _image_and_label(self.items[index])[1]
        except OSError:  # The image is named and skipped when it is read.
            return self.items.targets[index] if hasattr(self.items, "targets") else None

    def _paths(self) -> list[str]:
        if not isinstance(self.items, list | tuple):
            return []
        images = [_image_and_label(item)[0] for item in self.items]
        if not all(isinstance(image, str | os.PathLike) for image in images):
            return []
        return [str(Path(image).expanduser().absolute()) for image in images]

    def _count_channels(self) -> int:
        """The first image's channels. Grey pictures count as RGB, as they do in a folder."""
        image = self.image(0)
        count = channels_last(image).shape[2] if isinstance(image, np.ndarray | Tensor) else RGB
        return RGB if count == 1 else count


def unlabelled_table(source: Source) -> Table:
    if isinstance(source, Table):
        return source
    files = source.files if isinstance(source, Items) else []
    names = files or list(map(source.name, range(len(source))))
    rows = [Row(name, group=source.group(index)) for index, name in enumerate(names)]
    return Table(rows, None if files else source)


def labelled_table(source: Source) -> Table:
    """A source's rows, with the text of their labels."""
    table = unlabelled_table(source)
    try:
        labels = [source.label(index) for index in range(len(source))]
    except InputError as error:
        labels, table.doubt = [None] * len(source), error
    rows = []
    for index, (row, label) in enumerate(zip(table.rows, labels, strict=True)):
        orbit = source.orbit(index)
        rows.append(
            row._replace(
                label="" if label is None else str(label),
                is_random=source.is_random(index),
                orbit="" if orbit is None else str(orbit),
                is_canonical=source.is_canonical(index),
            )
        )
    table.rows = rows
    return table


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        image = next((item[key] for key in IMAGE_KEYS if key in item), item)
        return image, next((item[key] for key in LABEL_KEYS if key in item), None)
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _listed_targets(items: Any) -> list[Any] | None:
    """The labels of an `ImageFolder`, or of parts of one, which need no image to be decoded."""
    fetch = type(items).__getitem__
    if fetch is Subset.__getitem__:
        whole = _listed_targets(items.dataset)
        return None if whole is None else [whole[index] for index in items.indices]
    if fetch is ConcatDataset.__getitem__:
        parts = [_listed_targets(part) for part in items.datasets]
        return None if None in parts else [target for part in parts for target in part or ()]
    if getattr(fetch, "__qualname__", "") == "DatasetFolder.__getitem__":
        transform = items.target_transform or (lambda target: target)
        return [transform(target) for _, target in items.samples]
    return None

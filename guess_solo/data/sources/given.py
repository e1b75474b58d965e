"""Makes a source of whatever a caller names or hands over."""

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset

from guess_solo.config.data import Data
from guess_solo.config.overrides import key_of, overridden
from guess_solo.data.finding import is_image_name
from guess_solo.data.pictures import PILLOWS_CHANNELS, RGB
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.files import Files, list_images
from guess_solo.data.sources.layouts import with_splits
from guess_solo.data.sources.memory import Items
from guess_solo.data.sources.split_names import HELD_OUT_NAMES
from guess_solo.errors import InputError

Place = str | os.PathLike[str]
Images = Any
"""A folder, archive, table or picture; an image or array; a list of these; a Dataset; a Source."""


class Given(NamedTuple):
    train: Source
    held_out: Source | None


def data_of(images: Images, channels: int | None = None, overrides: Sequence[str] = ()) -> Data:
    """The section that names these images. A folder or a dict may hold `train` beside `val`."""
    return with_splits(named_data(images, channels, overrides))


def named_data(images: Images, channels: int | None = None, overrides: Sequence[str] = ()) -> Data:
    """As `data_of`, without looking for splits. Of `overrides`, it takes `data.literal`."""
    asked = [item for item in overrides if key_of(item) == "data.literal"]
    options = overridden({}, asked)["data"] if asked else {}
    if not isinstance(images, str | os.PathLike) and not _holds_collections(images):
        train, held_out = _splits(images) if isinstance(images, Mapping) else (images, None)
        first = source_of(train, channels)
        given = Given(first, None if held_out is None else source_of(held_out, first.channels))
        values = {"dataset": "python", "channels": first.channels}
        return Data.parse(values | options, "data").holding(given)
    places = list(map(str, images)) if isinstance(images, list | tuple) else [os.fspath(images)]
    place = places if len(places) > 1 else places[0] or "."
    return Data.parse({"dataset": "custom", "train_path": place} | options, "data")


def _holds_collections(images: Any) -> bool:
    """Whether it is a list of folders, archives and tables."""
    is_list = isinstance(images, list | tuple) and len(images) > 0
    return is_list and all(
        isinstance(item, str | os.PathLike) and not is_image_name(str(item)) for item in images
    )


def _splits(named: Mapping[str, Any]) -> tuple[Any, Any]:
    if "train" not in named:
        raise InputError(f"A dict of images needs the key train, and has: {list(named)}.")
    return named["train"], next((named[name] for name in HELD_OUT_NAMES if name in named), None)


def source_of(images: Images, channels: int | None = None) -> Source:
    """A source of any `images`. Without `channels`, the images say how many they have."""
    if isinstance(images, Source):
        if not len(images):
            raise InputError("There are no images to read.")
        if channels not in (None, images.channels) and not isinstance(images, Files):
            raise InputError(f"The source has {images.channels} channel(s), and not {channels}.")
        return images
    if isinstance(images, str | os.PathLike | Image.Image) or _is_one_image(images, channels):
        images = [images]
    if _is_images_and_labels(images):
        if len(images[0]) != len(images[1]):
            raise InputError(f"There are {len(images[0])} images and {len(images[1])} labels.")
        images = list(zip(*images, strict=True))
    if isinstance(images, IterableDataset | Mapping) or not hasattr(images, "__len__"):
        raise InputError(
            f"Cannot take images from {type(images).__name__}. Give a folder, a CSV, pictures, "
            "arrays, or a Dataset with a length and numbered items."
        )
    if not hasattr(images, "__getitem__") or _holds_places(images):
        images = _expanded(images)
        if images and all(isinstance(item, str) for item in images):
            return source_of(Files(images), channels)
    return Items(images, channels)


def _is_one_image(values: Any, channels: int | None) -> bool:
    """Whether an array is one image: it has two axes, or three with channels at one end."""
    if not isinstance(values, np.ndarray | Tensor) or values.ndim != 3:
        return getattr(values, "ndim", None) == 2
    possible = PILLOWS_CHANNELS if channels in (None, RGB) else (channels,)
    return values.shape[0] in possible or values.shape[2] in possible


def _is_images_and_labels(images: Any) -> bool:
    """Whether it is `(images, labels)`, as scikit-learn has them, and not two labelled images."""
    if not isinstance(images, list | tuple) or len(images) != 2:
        return False
    if not all(isinstance(part, list | tuple) or getattr(part, "ndim", 0) for part in images):
        return False
    first = next(iter(images[1]), None)
    is_name = isinstance(first, str) and not is_image_name(first)
    return is_name or isinstance(first, numbers.Real) or getattr(first, "ndim", None) == 0


def _holds_places(images: Any) -> bool:
    is_list = isinstance(images, Sequence) or getattr(images, "ndim", None) == 1
    return is_list and any(isinstance(item, str | os.PathLike) for item in images)


def places_in(images: Images) -> list[Path]:
    """The folders, archives and tables that `images` names."""
    entries = images if isinstance(images, list | tuple) else [images]
    places = (Path(entry) for entry in entries if isinstance(entry, str | os.PathLike))
    return [place.expanduser().absolute() for place in places if not is_image_name(place.name)]


def _expanded(entries: Any) -> list[Any]:
    """Each folder or table as its files, less those that an earlier one has listed."""
    images, seen = list[Any](), set[str]()
    for entry in entries:
        if not isinstance(entry, str | os.PathLike):
            images.append(entry)
            continue
        place = Path(entry).expanduser()
        found = list_images(place)
        is_one = found == [str(place.absolute())]
        images += found if is_one else [path for path in found if path not in seen]
        seen.update(found)
    return images

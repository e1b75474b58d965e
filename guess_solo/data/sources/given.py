"""Reads whatever a caller names or hands over."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union, cast

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from guess_solo.config.data import Data, Reading
from guess_solo.data.finding import is_image_name
from guess_solo.data.pictures import PILLOWS_CHANNELS, RGB
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.layouts import with_splits
from guess_solo.data.sources.memory import Items, labelled_table, unlabelled_table
from guess_solo.data.sources.places import list_images, listed_rows, read_frame, with_meaning
from guess_solo.data.sources.sheets import sheet_of_frame
from guess_solo.data.sources.split_names import HELD_OUT_NAMES
from guess_solo.data.table import Row, Table, grouped_by_folder, merge_rows
from guess_solo.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Place: TypeAlias = str | os.PathLike[str]
OneImage: TypeAlias = Place | Image.Image | np.ndarray | Tensor
Images: TypeAlias = Union[
    OneImage, Sequence[object], Mapping[str, object], Dataset[Any], Source, "pd.DataFrame"
]
"""A folder, archive, table or picture; an image or an array of them; a list of any of these, which
may be `(image, label)` pairs; a pair `(images, labels)`; a DataFrame; a Dataset; a Source; or a
dict with those of `train` and `val`."""


class Given(NamedTuple):
    """Images from Python, as sources or DataFrames. No file holds them."""

    train: Any
    held_out: Any = None

    @property
    def has_orbits(self) -> bool:
        return isinstance(self.train, Source) and self.train.orbit(0) is not None


def data_of(images: Images, channels: int | None = None, overrides: Sequence[str] = ()) -> Data:
    """The `data` section for these images. A folder or a dict may hold `train` beside `val`."""
    return with_splits(named_data(images, channels, overrides))


def named_data(images: Images, channels: int | None = None, overrides: Sequence[str] = ()) -> Data:
    """As `data_of`, without looking for splits. Of `overrides`, it takes those of a `Reading`."""
    keys = Reading.keys_in(overrides)
    if places := _collections(images):
        train_path = places if len(places) > 1 else places[0] or "."
        return Data.parse({"dataset": "custom", "train_path": train_path} | keys, "data")

    train, held_out = _splits(images)
    reading = Reading.of(overrides)
    if not is_frame(train):
        train = source_of(train, channels, reading)
    channels = RGB if is_frame(train) else train.channels
    if held_out is not None and not is_frame(held_out):
        held_out = source_of(held_out, channels, reading)
    data = Data.parse({"dataset": "python", "channels": channels} | keys, "data")
    return data.holding(Given(train, held_out))


def labelled(given: Any, reading: Reading) -> Table:
    """The table of one split of a `Given`, with its labels."""
    if is_frame(given):
        return read_frame(given, reading)
    if isinstance(given, Table):
        return given
    table = labelled_table(given)
    if table.pictures is None:
        table.rows = grouped_by_folder(table.rows, reading.group_level)
    return with_meaning(table, reading.literal) if given.classes is None else table


def table_of(images: Images, channels: int | None, reading: Reading) -> Table:
    """The table of any `images`, in their order and without their labels."""
    table = _table_of(images, channels, reading)
    if reading.group_level and table.pictures is None:
        return replace(table, rows=grouped_by_folder(table.rows, reading.group_level))
    return table


def _table_of(images: Images, channels: int | None, reading: Reading) -> Table:
    if is_frame(images):
        return Table(merge_rows(listed_rows(sheet_of_frame(images), reading)), frame=images)
    if _is_column_of_paths(images):
        frame = cast("pd.Series", images).to_frame("path")
        rows = listed_rows(sheet_of_frame(frame), reading._replace(path_column=None))
        return Table(rows, frame=frame)
    return unlabelled_table(source_of(images, channels, reading))


def source_of(images: Any, channels: int | None, reading: Reading) -> Source:
    """A source of any `images`. Without `channels`, the images say how many they have."""
    if isinstance(images, Source):
        return _checked(images, channels)
    if isinstance(images, str | os.PathLike | Image.Image) or _is_one_image(images, channels):
        images = [images]
    if _is_images_and_labels(images):
        images = _pairs(*images)
    if isinstance(images, IterableDataset | Mapping) or not hasattr(images, "__len__"):
        raise InputError(
            f"Cannot take images from {type(images).__name__}. Give a folder, a CSV, pictures, "
            "arrays, or a Dataset with a length and numbered items."
        )
    if not hasattr(images, "__getitem__") or hasattr(images, "iloc") or _holds_places(images):
        images = _with_files_of_places(images, reading)
        if images and all(isinstance(item, Row) for item in images):
            return Table(images)
        images = [item.path if isinstance(item, Row) else item for item in images]
    return Items(images, channels)


def is_frame(value: Any) -> bool:
    pandas = sys.modules.get("pandas")  # Without it, there can be no DataFrame.
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _is_column_of_paths(value: Any) -> bool:
    """Whether it is a pandas Series that names pictures."""
    is_series = hasattr(value, "to_frame") and hasattr(value, "iloc")
    return is_series and all(isinstance(cell, str) and is_image_name(cell) for cell in value)


def places_in(images: Images | None) -> list[Path]:
    """The folders, archives and tables that `images` names."""
    entries = images if isinstance(images, list | tuple) else [images]
    places = (Path(entry) for entry in entries if isinstance(entry, str | os.PathLike))
    return [place.expanduser().absolute() for place in places if not is_image_name(place.name)]


def _collections(images: Images) -> list[str]:
    """The paths, if `images` is one path or a list of folders, archives and tables."""
    if isinstance(images, str | os.PathLike):
        return [os.fspath(images)]
    if isinstance(images, list | tuple) and len(places_in(images)) == len(images):
        return [str(place) for place in images]
    return []


def _splits(named: Any) -> tuple[Any, Any]:
    if not isinstance(named, Mapping):
        return named, None
    if "train" not in named:
        raise InputError(f"A dict of images needs the key train, and has: {list(named)}.")
    held_out = [named[name] for name in HELD_OUT_NAMES if name in named]
    return named["train"], held_out[0] if held_out else None


def _checked(source: Source, channels: int | None) -> Source:
    if not len(source):
        raise InputError("There are no images to read.")
    has_files = isinstance(source, Table) and source.pictures is None
    if channels not in (None, source.channels) and not has_files:
        raise InputError(f"The source has {source.channels} channel(s), and not {channels}.")
    return source


def _pairs(images: Any, labels: Any) -> list[tuple[Any, Any]]:
    if len(images) != len(labels):
        raise InputError(f"There are {len(images)} images and {len(labels)} labels.")
    return list(zip(images, labels, strict=True))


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
    if not len(images[1]):
        return False
    first = next(iter(images[1]))
    if isinstance(first, str | os.PathLike):
        return not is_image_name(os.fspath(first))
    return not isinstance(first, Image.Image) and getattr(first, "ndim", 0) < 2


def _holds_places(images: Any) -> bool:
    is_list = isinstance(images, Sequence) or getattr(images, "ndim", None) == 1
    return is_list and any(isinstance(item, str | os.PathLike) for item in images)


def _with_files_of_places(entries: Iterable[Any], reading: Reading) -> list[Any]:
    """The entries with each path as its rows. A folder or a table repeats no earlier file."""
    items, seen = list[Any](), set[str]()
    for entry in entries:
        if not isinstance(entry, str | os.PathLike):
            items.append(entry)
            continue
        place = Path(entry).expanduser().absolute()
        rows = list_images(place, reading)
        is_one_picture = [row.path for row in rows] == [str(place)]
        items += rows if is_one_picture else [row for row in rows if row.path not in seen]
        seen.update(row.path for row in rows)
    return items

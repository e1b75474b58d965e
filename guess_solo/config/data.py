"""The `data` section of the config."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    model_validator,
)

from guess_solo.config.bands import Bands
from guess_solo.config.overrides import key_of, overridden
from guess_solo.config.section import Free, Options, Role


def resolved(text: str) -> str:
    """An absolute path without links, but for one that gives a file its suffix, as the Hub's do."""
    real = (path := Path(text).expanduser()).resolve()
    is_renamed = real.suffix != path.suffix and real.is_file()
    return str(path.parent.resolve() / path.name if is_renamed else real)


AbsolutePath = Annotated[str, Field(min_length=1), AfterValidator(resolved)]
Places = AbsolutePath | Annotated[list[AbsolutePath], Field(min_length=1)]
Title = Annotated[str, Field(min_length=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Unreadable = Literal["auto", "skip", "error"]
Pipeline = Literal["auto", "solo"]
Framing = Literal["whole", "centre"]
FileChecks = Literal["all", "depth", "none"]
TABLE_KEYS = ("path_column", "label_column", "image_root", "group_column", "group_level")
MIN_TILE = 16
_T = TypeVar("_T")
Which = Annotated[_T, Role.SOURCE, Role.USE]

Statistics = tuple[tuple[float, ...], tuple[float, ...]]
"""Each channel's mean, and its standard deviation."""

# Channel means and standard deviations, as in solo-learn's pretraining.
IMAGENET_STATISTICS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SOLO_STATISTICS = {
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "cifar100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "stl10": ((0.4914, 0.4823, 0.4466), (0.247, 0.243, 0.261)),
    "imagenet": IMAGENET_STATISTICS,
    "imagenet100": IMAGENET_STATISTICS,
}
STATISTICS = SOLO_STATISTICS | {"fashion_mnist": ((0.2860,) * 3, (0.3530,) * 3)}


class Affine(Options):
    """How generated orbits are drawn. Each amount is uniform up to its limit, either way."""

    size: Annotated[int, Field(ge=2, le=100_000)] = 16
    degrees: Annotated[float, Field(ge=0, le=180)] = 45
    translate: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    scale: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.2)
    shear: Annotated[float, Field(ge=0, le=60)] = 15


class Reading(NamedTuple):
    """What the user has said about how to read folders and tables."""

    path_column: str | None = None
    label_column: str | None = None
    image_root: str | None = None
    group_column: str | None = None
    group_level: int | None = None
    literal: bool = False
    has_orbits: bool = False

    @staticmethod
    def keys_in(overrides: Sequence[str]) -> dict[str, Any]:
        """The values that these `key=value` strings give to a reading's keys in `Data`."""
        wanted = [f"data.{key}" for key in (*TABLE_KEYS, "literal")]
        own = [item for item in overrides if key_of(item) in wanted]
        return overridden({}, own)["data"] if own else {}

    @staticmethod
    def of(overrides: Sequence[str]) -> "Reading":
        return Data.parse({"dataset": "python"} | Reading.keys_in(overrides), "data").reading


def table_overrides(
    path_column: str | None = None,
    label_column: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    group_column: str | None = None,
    group_level: int | None = None,
) -> list[str]:
    """The arguments that say what a table means, as `key=value` strings."""
    overrides, values = [], (path_column, label_column, image_root, group_column, group_level)
    for key, value in zip(TABLE_KEYS, values, strict=True):
        if value is not None:
            text = str(value).replace("${", r"\${")
            needs_quotes = text == "null" or text.startswith(("'", '"'))
            overrides.append(f"data.{key}={json.dumps(text) if needs_quotes else text}")
    return overrides


def tile_override(tile: int | None) -> list[str]:
    return [] if tile is None else [f"data.tile={tile}"]


class Data(Options):
    dataset: Which[
        Literal[
            "cifar10", "cifar100", "custom", "digits", "fashion_mnist", "imagenet", "imagenet100",
            "python", "tiny_imagenet",
        ]
    ]  # fmt: skip
    train_path: Which[Places | None] = None
    val_path: Free[Which[Places | None]] = None
    literal: Free[Which[bool]] = False
    """Take the names of folders and labels as they stand. The images' inventory shows a change."""
    path_column: Free[Which[Title | None]] = None
    label_column: Free[Which[Title | None]] = None
    image_root: Free[Which[AbsolutePath | None]] = None
    group_column: Free[Which[Title | None]] = None
    group_level: Free[Which[PositiveInt | None]] = None
    """The folder that names each image's group: 1 is its own, and 2 the one above that."""
    tile: Which[Annotated[int, Field(ge=MIN_TILE)] | None] = None
    """Cut the training images into tiles of this side."""
    val_fraction: Which[Annotated[float, Field(gt=0, lt=1)] | None] = None
    set_aside: Which[list[Annotated[float, Field(gt=0, lt=1)]]] = Field(default_factory=list)
    """Shares that are cut first, as `val_fraction` would cut them, and never read."""
    format: Literal["image_folder"] = "image_folder"
    no_labels: bool = False
    fraction: Share | Literal[-1] = -1
    num_workers: Annotated[NonNegativeInt, Role.FREE, Role.USE] = 4
    pipeline: Free[Pipeline] = "auto"
    unreadable: Annotated[Unreadable, Role.FREE, Role.USE] = "auto"
    """Whether such images are skipped. `auto` allows it for a tenth of them."""
    epoch_size: PositiveInt | None = None
    channels: PositiveInt = 3
    bands: Bands | None = None
    """With None, the images are ordinary pictures."""
    file_checks: Annotated[FileChecks, Role.FREE, Role.USE] = "all"
    """Which files a run on ordinary pictures refuses: see `data.checks`."""
    framing: Framing | None = None
    """What the network sees of an image. With None, `Config.settle` decides."""
    square: Annotated[int, Field(ge=4)] | Literal["auto"] | None = None
    """Train on the framed images, which are kept in memory as squares of this side.

    `auto` takes a side that suits the views, if the images are large and their squares fit.
    """

    orbits: Which[Literal["affine", "files"] | None] = None
    affine: Affine = Affine()
    max_orbits: PositiveInt | None = None
    class_orbits: bool = False

    _given: Any = PrivateAttr(None)

    @property
    def given(self) -> Any:
        """For `dataset=python`, the sources that this process was handed. No file holds them."""
        return self._given

    def holding(self, given: Any) -> Self:
        held = self.model_copy()
        held._given = given
        return held

    def pointing_at(self, other: "Data") -> Self:
        """These settings, for the images of `other`."""
        images = other.values_of(Role.SOURCE) | {"no_labels": other.no_labels}
        return self.model_copy(update=images).holding(other.given)

    def continuing(self, begun: "Data") -> Self:
        """These settings, with what a run settled when it began wherever they leave that open."""
        kept: dict[str, Any] = {}
        if "literal" not in self.model_fields_set:
            kept["literal"] = begun.literal
        for key in (*TABLE_KEYS, "tile"):
            if getattr(self, key) is None and self.train_path == begun.train_path:
                kept[key] = getattr(begun, key)
        if "file_checks" not in self.model_fields_set:
            kept["file_checks"] = begun.file_checks
        if begun.bands and (not self.bands or self.bands.allows(begun.bands)):
            kept["bands"] = begun.bands
        return self.model_copy(update=kept)

    @property
    def reading(self) -> Reading:
        return Reading(
            self.path_column,
            self.label_column,
            self.image_root,
            self.group_column,
            self.group_level,
            literal=self.literal or self.is_published,
            has_orbits=self.orbits == "files",
        )

    @property
    def is_published(self) -> bool:
        """Whether it is a known data set, which is taken to be whole, fixed and split cleanly."""
        return self.dataset not in ("custom", "python")

    @property
    def place(self) -> str:
        """What a message calls the training images."""
        return describe_places(self.train_path) or f"the {self.dataset} data"

    @property
    def train_places(self) -> list[Path]:
        return listed_places(self.train_path)

    @property
    def val_places(self) -> list[Path]:
        return listed_places(self.val_path)

    @property
    def file_channels(self) -> int:
        """The channels of an image as it is given, before any bands are picked."""
        return (self.bands and self.bands.count) or self.channels

    def bytes_of(self, side: int) -> int:
        """What a square image takes in memory."""
        return side**2 * self.channels * (4 if self.bands else 1)

    @property
    def centre(self) -> float | None:
        """The share of an image's shorter side that evaluation looks at. None for all of it."""
        if self.framing == "whole":
            return None
        return 224 / 256 if self.dataset.startswith("imagenet") else 1.0

    @property
    def members(self) -> int:
        """The training images that each source image gives. They do not lengthen an epoch."""
        return self.affine.size if self.orbits == "affine" else 1

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.dataset not in ("digits", "python") and self.train_path is None:
            raise ValueError(f"data.dataset={self.dataset} needs data.train_path.")
        if self.orbits == "files" and self.is_published:
            raise ValueError("data.orbits=files needs data.dataset=custom.")
        if self.is_published and list in (type(self.train_path), type(self.val_path)):
            raise ValueError("Several paths need data.dataset=custom.")
        return self


def listed_places(places: Places | None) -> list[Path]:
    return [Path(places)] if isinstance(places, str) else list(map(Path, places or ()))


def describe_places(places: Places | None) -> str:
    first, *others = places if isinstance(places, list) else [places or ""]
    return f"{first} and {len(others)} more" if others else first

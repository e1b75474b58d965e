"""The `data` and `augmentations` sections of the config."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from guess_solo.options import Options

AbsolutePath = Annotated[
    str, Field(min_length=1), AfterValidator(lambda path: str(Path(path).expanduser().resolve()))
]
Probability = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Unreadable = Literal["skip", "error"]

# Channel means and standard deviations, as in solo-learn's pretraining.
IMAGENET_STATISTICS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
STATISTICS = {
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "cifar100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "fashion_mnist": ((0.2860,) * 3, (0.3530,) * 3),
}


SOURCE_KEYS = {"dataset", "train_path", "val_path", "val_fraction", "orbits"}
"""Those of `data` that say which images it is."""


class Affine(Options):
    """How generated orbits are drawn. Each amount is uniform up to its limit, either way."""

    size: Annotated[int, Field(ge=2, le=100_000)] = 16
    degrees: Annotated[float, Field(ge=0, le=180)] = 45
    translate: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    scale: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.2)
    shear: Annotated[float, Field(ge=0, le=60)] = 15


class Data(Options):
    dataset: Literal[
        "cifar10", "cifar100", "custom", "digits", "fashion_mnist", "imagenet", "imagenet100",
        "tiny_imagenet",
    ]  # fmt: skip
    train_path: AbsolutePath | None = None
    val_path: AbsolutePath | None = None
    val_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    format: Literal["image_folder"] = "image_folder"
    no_labels: bool = False
    fraction: Share | Literal[-1] = -1
    num_workers: NonNegativeInt = 4
    pipeline: Literal["auto", "solo"] = "auto"
    unreadable: Unreadable = "skip"
    epoch_size: PositiveInt | None = None

    orbits: Literal["affine", "files"] | None = None
    affine: Affine = Affine()
    max_orbits: PositiveInt | None = None
    class_orbits: bool = False

    @property
    def centre(self) -> float:
        """The share of an image's shorter side that evaluation looks at."""
        return 224 / 256 if self.dataset.startswith("imagenet") else 1.0

    @property
    def members(self) -> int:
        """The training images that each source image gives. They do not lengthen an epoch."""
        return self.affine.size if self.orbits == "affine" else 1

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.dataset != "digits" and self.train_path is None:
            raise ValueError(f"data.dataset={self.dataset} needs data.train_path.")
        if self.orbits == "files" and self.dataset != "custom":
            raise ValueError("data.orbits=files needs data.dataset=custom.")
        return self


class Chance(Options):
    prob: Probability = 0


class ColorJitter(Chance):
    brightness: NonNegativeFloat = 0
    contrast: NonNegativeFloat = 0
    saturation: NonNegativeFloat = 0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0


class RandAugment(Chance):
    num_ops: PositiveInt = 2
    magnitude: Annotated[int, Field(ge=0, le=30)] = 9


class RandomResizedCrop(Options):
    enabled: bool = True
    crop_min_scale: Share = 0.2
    crop_max_scale: Share = 1.0

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.crop_min_scale > self.crop_max_scale:
            raise ValueError("rrc.crop_min_scale is above rrc.crop_max_scale.")
        return self


class View(Options):
    """One entry of `augmentations`: `num_crops` views drawn alike."""

    crop_size: Annotated[int, Field(ge=4)]
    num_crops: PositiveInt
    rrc: RandomResizedCrop = RandomResizedCrop()
    rand_augment: RandAugment = RandAugment()
    color_jitter: ColorJitter = ColorJitter()
    grayscale: Chance = Chance()
    gaussian_blur: Chance = Chance()
    solarization: Chance = Chance()
    equalization: Chance = Chance()
    horizontal_flip: Chance = Chance()
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None

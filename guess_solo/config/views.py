"""The `augmentations` section of the config."""

from typing import Annotated, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from guess_solo.config.data import Probability, Share
from guess_solo.config.section import Options
from guess_solo.errors import InputError
from guess_solo.models.sizes import Size, sides

Side = Annotated[int, Field(ge=4)]


class Chance(Options):
    prob: Probability = 0


class Flip(Options):
    prob: Probability | None = 0
    """With None, it depends on the images: see `Config.settle`."""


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

    crop_size: Side | tuple[Side, Side]
    """The side of a square, or a height and a width."""
    num_crops: PositiveInt
    rrc: RandomResizedCrop = RandomResizedCrop()
    rand_augment: RandAugment = RandAugment()
    color_jitter: ColorJitter = ColorJitter()
    grayscale: Chance = Chance()
    gaussian_blur: Chance = Chance()
    solarization: Chance = Chance()
    equalization: Chance = Chance()
    horizontal_flip: Flip = Flip()
    mean: tuple[float, ...] = ()
    std: tuple[PositiveFloat, ...] = ()
    """The mean and deviation of each channel, or one for all. Composition fills both in."""

    @field_validator("crop_size")
    @classmethod
    def _spell_a_square_one_way(cls, size: Size) -> Size:
        height, width = sides(size)
        return height if height == width else size

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _take_null_or_a_number(cls, values: object) -> object:
        return () if values is None else (values,) if isinstance(values, int | float) else values

    def normalise(self, mean: tuple[float, ...], std: tuple[float, ...], channels: int) -> None:
        """Give it a mean and a deviation for each channel: its own, or else these."""
        given = self.mean or mean, self.std or std
        if not {len(values) for values in given} <= {1, channels}:
            raise InputError(
                f"A view's mean and std need {channels} value(s) each, or one for all."
            )
        self.mean, self.std = (values * (channels // len(values)) for values in given)

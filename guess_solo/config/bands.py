"""The `data.bands` section, which turns scientific images' raw values into a network's input."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from guess_solo.config.section import Free, Options

Numbers = Literal["bytes", "integers", "floats"]


class Bands(Options):
    """How to read an image's bands. What is left out is measured, and stored with the run."""

    count: PositiveInt | None = None
    """The number of bands that every image has."""
    pick: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    """The bands that the network sees, in its order and counted from 0."""
    ranges: Annotated[list[tuple[float, float]], Field(min_length=1)] | None = None
    """The values that become 0 and 1, for each picked band or once for all."""
    rgb: bool | None = None
    """Whether the picked bands are red, green and blue, so that their colour can be changed."""
    mean: tuple[float, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    """The mean and deviation of the scaled bands. A view's own `mean` and `std` come first."""
    numbers: Free[Numbers | None] = None
    """What most training files hold. A file that holds others may be on another scale."""
    frames: Free[Literal["first", "max"] | None] = None
    """With `max`, all planes of a grey stack become one band: its maximum intensity projection.

    Earlier formats read only the `first` of a TIFF's depths, time points and separate pages.
    """

    @property
    def is_complete(self) -> bool:
        return None not in self.model_dump(exclude={"numbers", "frames"}).values()

    def allows(self, complete: "Bands") -> bool:
        """Whether `complete` agrees with every key that is set here."""
        asked = dict(self) | {"ranges": self.ranges_for(len(complete.pick or ()))}
        return all(value in (None, getattr(complete, key)) for key, value in asked.items())

    def ranges_for(self, bands: int) -> list[tuple[float, float]] | None:
        return self.ranges * bands if self.ranges and len(self.ranges) == 1 else self.ranges

    @field_validator("ranges", mode="before")
    @classmethod
    def _take_a_pair_as_one_range(cls, ranges: Any) -> Any:
        is_pair = isinstance(ranges, list) and ranges and isinstance(ranges[0], int | float)
        return [ranges] if is_pair else ranges

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if any(low >= high for low, high in self.ranges or ()):
            raise ValueError("Each of data.bands.ranges is [low, high], with low below high.")
        if self.pick and self.count and max(self.pick) >= self.count:
            raise ValueError(
                f"data.bands.pick names band {max(self.pick)}, and the images have bands 0 to "
                f"{self.count - 1}."
            )
        if self.pick and self.rgb and len(self.pick) != 3:
            raise ValueError("data.bands.rgb needs three bands. Name them in data.bands.pick.")
        each = {"ranges": self.ranges_for(len(self.pick or ())), "mean": self.mean, "std": self.std}
        for key, values in each.items():
            if self.pick and values and len(values) != len(self.pick):
                raise ValueError(f"data.bands.{key} needs {len(self.pick)} entries, one a band.")
        return self

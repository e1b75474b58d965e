"""What a user asks of `adapt`, and the config that follows before anything is measured."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import torch
from pydantic import AfterValidator, Field

from guess_solo.config.compose import compose
from guess_solo.config.data import Data
from guess_solo.config.overrides import merged
from guess_solo.config.section import Options, Role
from guess_solo.config.teacher import Named
from guess_solo.config.views import Side
from guess_solo.data.image_set import ImageSet
from guess_solo.data.measuring import with_bands
from guess_solo.data.pictures import size_of
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.reading import for_a_sample, read_each
from guess_solo.messages import log
from guess_solo.models.sizes import sides
from guess_solo.runs.folder import Run
from guess_solo.runs.input_sizes import whole_size
from guess_solo.runs.pretrained import own_provenance

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
SIZES = (112, 168, 224)
"""Sides in pixels, each a whole number of DINOv2's patches. Other networks round them up."""
DESCRIBED_SIZE = 224
"""The usual side for descriptors. Small images gain from it too, since they get more patches."""
INSPECTED_SIZE = 336
"""The side for large images with labels of one class, in which the smallest flaw counts."""
STUDENT_MINUTES = 10.0
SMALL_STEM_SIZE = 32
"""CIFAR's side, for which a ResNet's small stem is made."""
ENLARGEMENT = 1.75
"""Pretrained networks do better on small images that are enlarged."""
SAMPLED = 32


def _named(text: str) -> str:
    if Path(text).is_file():
        raise ValueError(f"Name the backbone too, as in resnet18={text}")
    return str(Named.parse(text))


Network = Annotated[str, Field(min_length=1), AfterValidator(_named)]


class AdaptOptions(Options):
    backbone: Network = DINOV2
    student: Network | None = None
    size: Annotated[Side, Field(le=1024)] | None = None
    """The side of the images that the finished run is given."""
    minutes: Annotated[float, Field(ge=0, le=100_000)] | None = None
    overrides: list[str] = Field(default_factory=list)

    def choices(self) -> dict[str, Any]:
        """What a run keeps once it has begun."""
        return self.model_dump(exclude={"overrides"})

    def settled(self) -> Self:
        """A copy whose `minutes` are a student's, 0 for a network as it is, or else None."""
        minutes = self.minutes
        if minutes != 0:
            minutes = (minutes or STUDENT_MINUTES) if self.student else None
        return self.model_copy(update={"minutes": minutes})


class ImageStats(NamedTuple):
    """What a sample shows of the images."""

    images: int
    side: int
    """The median of the longer sides, up to the largest of `SIZES`."""
    seconds: float
    """The time to read one image."""

    @classmethod
    def of(cls, images: ImageSet, data: Data) -> Self:
        sides, steps = list[int](), Preprocessing(SIZES[0], SIZES[0], (), ())

        def note(picture: Any) -> Any:
            sides.append(max(size_of(picture)))
            return steps.framed(picture)

        sample, start = replace(images.some_orbits(SAMPLED), draft_side=SIZES[-1]), time.time()
        list(read_each(sample, note, for_a_sample(data.unreadable), 1))
        side = min(SIZES[-1], statistics.median_low(sides))
        return cls(len(images), side, (time.time() - start) / len(sides))

    @property
    def frozen_size(self) -> int:
        """The side at which to use a pretrained network as it is."""
        return next((size for size in SIZES if size >= ENLARGEMENT * self.side), SIZES[-1])


def size_for(network: str, asked: int | None, usual: int) -> int:
    """A size at which `network` sees all of an image. A checkpoint keeps its own size."""
    if provenance := own_provenance(network):
        if provenance.size:
            return asked or max(sides(provenance.size))
        return asked or (usual if provenance.stem == "standard" else SMALL_STEM_SIZE)
    size = whole_size(network, asked or usual, is_asked_for=bool(asked))
    if asked and size != asked:
        log.info(
            "%s cannot take %d px whole, so it gets %d.", Named.parse(network).name, asked, size
        )
    return size


def values_for(
    run: Run, data: Data, network: str, size: int, more: dict[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """The values of `pretrained.yaml` for these images, under `more` and then `overrides`."""
    workers = 16 if torch.cuda.is_available() else 4  # On a GPU, reading is the slower half.
    base: dict[str, Any] = {
        "backbone": _backbone_values(network),
        "data": data.values_of(Role.SOURCE) | {"no_labels": True, "num_workers": workers},
    }
    base["data"] |= data.model_dump(mode="json", include={"channels", "bands"})
    sized = [f"augmentations.0.crop_size={size}", *overrides]
    values = compose("pretrained", sized, merged(base, more))
    if data.bands and data.bands.is_complete:  # From these overrides, which say less.
        values["data"]["bands"] = base["data"]["bands"]
    return placed_at(run, values)


def _backbone_values(network: str) -> dict[str, Any]:
    name, file = Named.parse(network)
    if not (provenance := own_provenance(network)):
        return {"name": name, "weights": file}
    built = {"stem": provenance.stem, "kwargs": provenance.kwargs_for(name)}
    return {"name": name, "pretrained": False, "checkpoint": file} | built


def data_for(run: Run, data: Data, options: AdaptOptions) -> Data:
    """`data` under the overrides, with the bands that its images show."""
    values = values_for(run, data, options.backbone, SIZES[0], {}, options.overrides)
    return with_bands(Data.parse(values["data"], "data").holding(data.given))


def placed_at(run: Run, values: dict[str, Any]) -> dict[str, Any]:
    path = Path(run.path).resolve()
    return merged(values, {"name": path.name, "checkpoint": {"dir": str(path.parent)}})

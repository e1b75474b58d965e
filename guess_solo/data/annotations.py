"""Annotated images, whichever format they were read from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from guess_solo.data.decoding import read_image, shown_size
from guess_solo.errors import InputError

SMALLEST_SIDE = 0.01
"""In pixels. A narrower box could be rounded to nothing when its image is resized."""

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom, where the first pixel reaches from 0 to 1."""

Rle = dict[str, Any]
"""A mask in pycocotools' compressed form."""


class BadAnnotation(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot use {path}: {reason}.")


class Annotation(NamedTuple):
    name: str
    box: Corners
    outline: list[np.ndarray] | Rle | None = None
    """Polygons or a mask, if the task needs them."""
    is_difficult: bool = False
    is_crowd: bool = False


@dataclass(frozen=True)
class Sample:
    image: Path | Image.Image
    size: tuple[int, int]
    """Width and height."""
    annotations: list[Annotation]

    def picture(self) -> Image.Image:
        return read_image(self.image) if isinstance(self.image, Path) else self.image

    def rle(self, annotation: Annotation) -> Rle:
        from pycocotools import mask as coco_mask

        width, height = self.size
        if isinstance(annotation.outline, dict):
            return annotation.outline
        if not annotation.outline:
            return encode(np.zeros((height, width), bool))
        polygons = [polygon.tolist() for polygon in annotation.outline]
        return dict(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))

    def targets(self) -> list[Annotation]:
        """What training sees: no crowd and nothing without area, with boxes cut to the image."""
        width, height = self.size
        kept = []
        for annotation in self.annotations:
            left, top, right, bottom = annotation.box
            box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
            has_area = (
                min(box[2] - box[0], box[3] - box[1]) > SMALLEST_SIDE and annotation.outline != []
            )
            if has_area and not annotation.is_crowd:
                kept.append(annotation._replace(box=box))
        return kept


def encode(mask: np.ndarray) -> Rle:
    from pycocotools import mask as coco_mask  # An extra, which boxes alone do not need.

    return dict(coco_mask.encode(np.asfortranarray(mask, np.uint8)))


def decode(rle: Any) -> np.ndarray:
    from pycocotools import mask as coco_mask

    return coco_mask.decode(rle)


def checked_size(source: Path, image: Path, stated: tuple[float, float]) -> tuple[int, int]:
    """The image's size. A tool that did not know it has stated zeros."""
    size = shown_size(image)
    if all(stated) and stated != size:
        turned = ", as its EXIF orientation shows it" if stated == size[::-1] else ""
        raise BadAnnotation(
            source,
            f"it takes {image.name} to be {stated[0]:g} x {stated[1]:g} pixels, "
            f"but that is {size[0]} x {size[1]}{turned}",
        )
    return size


def check_box(source: Path, owner: str, box: Sequence[float], size: tuple[int, int]) -> None:
    """Published sets hold boxes of no area and boxes that jut out a little, so those pass."""
    left, top, right, bottom = box
    if not all(map(math.isfinite, box)) or right < left or bottom < top:
        raise BadAnnotation(source, f"the box of {owner} has no valid width or height")
    if left > size[0] or top > size[1] or right < 0 or bottom < 0:
        raise BadAnnotation(source, f"the box of {owner} lies outside its image")

"""Reads COCO: one JSON file a split."""

import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, StringConstraints, ValidationError

from guess_solo.data.annotations import (
    Annotation,
    BadAnnotation,
    Rle,
    Sample,
    check_box,
    checked_size,
    decode,
)


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Record):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Record):
    id: str
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _AnnotationRecord(_Record):
    id: str | None = None
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = None
    segmentation: Any = None


class _File(_Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_AnnotationRecord]


class _Mask(_Record):
    size: tuple[int, int]
    counts: list[NonNegativeInt] | str


def read_coco(file: Path, with_masks: bool) -> list[Sample]:
    """The samples of a COCO file. Classes go by name, so their ids do not matter."""
    content = _parse(file)
    names = {category.id: category.name for category in content.categories}
    samples = {}
    for image, path in zip(content.images, _image_paths(file, content.images), strict=True):
        size = checked_size(file, path, (image.width or 0, image.height or 0))
        samples[image.id] = Sample(path, size, [])

    for place, entry in enumerate(content.annotations):
        owner = f"annotation number {place + 1}" if entry.id is None else f"annotation {entry.id}"
        for key, known in (("image_id", samples), ("category_id", names)):
            if getattr(entry, key) not in known:
                raise BadAnnotation(file, f"{owner} has the unknown {key} {getattr(entry, key)}")
        sample, (left, top, width, height) = samples[entry.image_id], entry.bbox
        box = left, top, left + width, top + height
        check_box(file, owner, box, sample.size)
        try:
            outline = _outline(entry.segmentation, *sample.size) if with_masks else None
        except (ValueError, TypeError, OverflowError) as error:
            reason = "is not a valid mask" if isinstance(error, ValidationError) else error
            raise BadAnnotation(file, f"the segmentation of {owner} {reason}") from None
        name = names[entry.category_id]
        sample.annotations.append(Annotation(name, box, outline, is_crowd=bool(entry.iscrowd)))
    if content.annotations and all(entry.iscrowd for entry in content.annotations):
        raise BadAnnotation(
            file,
            "every annotation has iscrowd: 1, and crowds are neither learnt nor scored. Some "
            "converters set it for each RLE mask. Set it to 0 for single objects",
        )
    return list(samples.values())


def _parse(file: Path) -> _File:
    try:
        content = _File.model_validate(json.loads(file.read_bytes()))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        reason = f"{place}: {fault['msg']}" if place else "it is not a COCO annotation file"
        raise BadAnnotation(file, reason) from None
    except ValueError as error:
        raise BadAnnotation(file, f"it is not valid JSON ({error})") from None
    for kind, records in (("images", content.images), ("categories", content.categories)):
        for key, count in Counter(record.id for record in records).most_common(1):
            if count > 1:
                raise BadAnnotation(file, f"{count} {kind} have the id {key}")
    return content


def _image_paths(file: Path, images: list[_Image]) -> list[Path]:
    """The images' files, in the first of the usual places that holds them all."""
    names = [image.file_name.replace("\\", "/") for image in images]
    split = file.stem.removeprefix("instances_")
    roots = [file.parent, *([file.parents[1]] if file.parent.name.lower() == "annotations" else [])]
    below = (split, f"images/{split}", "", "images", "data")
    missing = {}
    for folder in (root / part for part in below for root in roots):
        is_there = folder.is_dir()
        missing[folder] = [name for name in names if not (is_there and (folder / name).is_file())]
        if not missing[folder]:
            return [folder / name for name in names]
    if found := _without_prefixes(names, [folder for folder in missing if folder.is_dir()]):
        return found
    nearest = min(missing, key=lambda folder: (len(missing[folder]), not folder.is_dir()))
    lost = missing[nearest]
    raise BadAnnotation(file, f"{len(lost)} of its images are missing, such as {nearest / lost[0]}")


def _without_prefixes(names: list[str], folders: list[Path]) -> list[Path] | None:
    """A labelling server writes its own folders first. Each image must have one file to itself."""
    paths = []
    for name in names:
        parts = name.strip("/").split("/")
        tails = ("/".join(parts[cut:]) for cut in range(len(parts)))
        matches = ({path for f in folders if (path := f / tail).is_file()} for tail in tails)
        if len(found := next(filter(None, matches), set())) != 1:
            return None
        paths.append(found.pop())
    return paths if len(set(paths)) == len(set(names)) else None


def _outline(segmentation: Any, width: int, height: int) -> list[np.ndarray] | Rle:
    """A fault is raised as the end of a sentence."""
    from pycocotools import mask as coco_mask  # An extra, which boxes alone do not need.

    if not segmentation:
        raise ValueError("is missing. Without masks, use --task detection")
    if isinstance(segmentation, list):
        return _polygons(segmentation, max(width, height))
    mask = _Mask.model_validate(segmentation)
    if mask.size != (height, width):
        raise ValueError(f"has the size {list(mask.size)}, and its image [{height}, {width}]")
    rle: Any = {"size": [height, width], "counts": mask.counts}
    if isinstance(mask.counts, list):
        if sum(mask.counts) != width * height:
            raise ValueError("has runs that do not add up to its image")
        return cast(Rle, coco_mask.frPyObjects(rle, height, width))
    with contextlib.suppress(ValueError):
        # Past the last run, pycocotools leaves whatever was in memory.
        if decode(rle).sum() == coco_mask.area(rle):
            return rle
    raise ValueError("is not a valid mask")


def _polygons(parts: list[Any], side: int) -> list[np.ndarray]:
    try:
        polygons = [np.array(part, np.float64) for part in parts]
    except (ValueError, TypeError):
        polygons = []
    if not polygons or any(polygon.ndim != 1 or len(polygon) % 2 for polygon in polygons):
        raise ValueError("is not a list of polygons, each as [x, y, x, y, ...]")
    if not all((abs(polygon) <= 2 * side).all() for polygon in polygons):
        raise ValueError("has a point far outside its image")
    # pycocotools would take one of two points for a box.
    return [polygon for polygon in polygons if len(polygon) >= 6]

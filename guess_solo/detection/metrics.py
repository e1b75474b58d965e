"""Average precision in percent, by the rules of the format that the scenes came in."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou

from guess_solo.detection.scenes import Scene, Thing

THRESHOLDS = np.arange(50, 100, 5) / 100
COLUMNS = {"ap": slice(None), "ap50": slice(0, 1), "ap75": slice(5, 6)}
"""The thresholds that each metric averages over."""

Precisions = dict[str, np.ndarray]
"""For each class with an object to find, its AP at each of the thresholds."""


class Found(NamedTuple):
    thing: Thing
    score: float


Predictions = Sequence[Sequence[Found]]
"""What was found in each scene."""


def summarise(boxes: Precisions, masks: Precisions | None = None) -> dict[str, Any]:
    """Each metric's mean over the classes, and under `classes` the figures of each."""
    kinds = {"": boxes} | ({"mask_": masks} if masks else {})
    classes = {
        name: {
            prefix + metric: 100 * float(np.mean(precisions[name][column]))
            for prefix, precisions in kinds.items()
            for metric, column in COLUMNS.items()
        }
        for name in sorted(boxes)
    }
    metrics = next(iter(classes.values()))
    means = {m: float(np.mean([scores[m] for scores in classes.values()])) for m in metrics}
    return means | {"classes": classes}


def eleven_point(recall: np.ndarray, precision: np.ndarray) -> float:
    """VOC2007's: the mean of the best precision at or beyond a recall of 0, 0.1, ..., 1."""
    return float(np.mean([precision[recall >= k / 10].max(initial=0) for k in range(11)]))


def all_point(recall: np.ndarray, precision: np.ndarray) -> float:
    """VOC's since 2010: the area under the best precision at or beyond each recall."""
    best = np.maximum.accumulate(precision[::-1])[::-1]
    return float(np.diff(recall, prepend=0) @ best)


def voc_precisions(
    scenes: Sequence[Scene],
    predictions: Predictions,
    area: Callable[[np.ndarray, np.ndarray], float] = eleven_point,
) -> Precisions:
    wanted, outcomes = defaultdict[str, int](int), defaultdict[str, list](list)
    for scene, found in zip(scenes, predictions, strict=True):
        for thing in scene.things:
            wanted[thing.name] += not thing.is_difficult
        for name in {thing.name for thing, _ in found}:
            of_class = sorted((f for f in found if f.thing.name == name), key=lambda f: -f.score)
            truth = [thing for thing in scene.things if thing.name == name]
            outcomes[name] += zip((f.score for f in of_class), _match(of_class, truth), strict=True)

    def average(name: str, column: int) -> float:
        ranked = sorted(outcomes[name], key=lambda outcome: -outcome[0])
        hits = np.cumsum([row[column] for _, row in ranked if row[column] is not None])
        return area(hits / wanted[name], hits / np.arange(1, len(hits) + 1))

    columns = range(len(THRESHOLDS))
    return {name: np.array([average(name, k) for k in columns]) for name in wanted if wanted[name]}


def _match(found: list[Found], truth: list[Thing]) -> list[list[bool | None]]:
    """At each threshold: a hit, a false alarm, or None if it is a difficult object's.

    A detection has only the object that it overlaps most, even if a better one has taken that.
    """
    if not truth:
        return [[False] * len(THRESHOLDS) for _ in found]
    boxes = [[f.thing.box for f in found], [thing.box for thing in truth]]
    overlaps = box_iou(
        *(torch.tensor(corners, dtype=torch.float64) for corners in boxes)
    ).nan_to_num()
    is_taken, rows = np.zeros((len(truth), len(THRESHOLDS)), bool), []
    for overlap, place in zip(*(part.tolist() for part in overlaps.max(dim=1)), strict=True):
        is_close = overlap >= THRESHOLDS
        if truth[place].is_difficult:
            rows.append([None if close else False for close in is_close])
        else:
            rows.append((is_close & ~is_taken[place]).tolist())
            is_taken[place] |= is_close
    return rows


def coco_precisions(
    scenes: Sequence[Scene], predictions: Predictions, kind: Literal["bbox", "segm"]
) -> Precisions:
    """The APs by pycocotools, at 101 recall points and for objects of any area."""
    names = sorted({thing.name for scene in scenes for thing in scene.things})
    truth = [[Found(thing, 1) for thing in scene.things] for scene in scenes]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            *(_index(scenes, side, names, kind) for side in (truth, predictions)), kind
        )
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, 1e10]], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    by_class = evaluation.eval["precision"][..., 0, 0].mean(axis=1).T
    return {name: values for name, values in zip(names, by_class, strict=True) if values[0] >= 0}


def _index(scenes: Sequence[Scene], things: Predictions, names: list[str], kind: str) -> COCO:
    """A pycocotools index with our own ids from 1, as it takes a match with id 0 for none."""
    categories, annotations = {name: k for k, name in enumerate(names)}, list[dict[str, Any]]()
    for image, (scene, in_scene) in enumerate(zip(scenes, things, strict=True)):
        for thing, score in (found for found in in_scene if found.thing.name in categories):
            left, top, right, bottom = thing.box
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image, "score": score, "area": 1}
                | {"category_id": categories[thing.name], "iscrowd": int(thing.is_crowd)}
                | {"bbox": [left, top, right - left, bottom - top]}
                | ({"segmentation": scene.rle(thing)} if kind == "segm" else {})
            )
    images = [{"id": k, "width": s.size[0], "height": s.size[1]} for k, s in enumerate(scenes)]
    index: Any = COCO()
    index.dataset = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": k} for k in categories.values()],
    }
    index.createIndex()
    return index

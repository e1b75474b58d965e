"""Average precision in percent, by the rules of the format that the samples came in."""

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

from guess_solo.data.annotations import Annotation, Sample

THRESHOLDS = np.arange(50, 100, 5) / 100
COLUMNS = {"ap": slice(None), "ap50": slice(0, 1), "ap75": slice(5, 6)}
"""The thresholds that each metric averages over."""

Precisions = dict[str, np.ndarray]
"""For each class with an object to find, its AP at each of the thresholds."""


class Found(NamedTuple):
    annotation: Annotation
    score: float


Predictions = Sequence[Sequence[Found]]
"""What was found in each sample."""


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
    samples: Sequence[Sample],
    predictions: Predictions,
    area: Callable[[np.ndarray, np.ndarray], float] = eleven_point,
) -> Precisions:
    wanted, outcomes = defaultdict[str, int](int), defaultdict[str, list](list)
    for sample, found in zip(samples, predictions, strict=True):
        for annotation in sample.annotations:
            wanted[annotation.name] += not annotation.is_difficult
        for name in {annotation.name for annotation, _ in found}:
            of_class = sorted(
                (f for f in found if f.annotation.name == name), key=lambda f: -f.score
            )
            truth = [annotation for annotation in sample.annotations if annotation.name == name]
            outcomes[name] += zip((f.score for f in of_class), _match(of_class, truth), strict=True)

    def average(name: str, column: int) -> float:
        ranked = sorted(outcomes[name], key=lambda outcome: -outcome[0])
        hits = np.cumsum([row[column] for _, row in ranked if row[column] is not None])
        return area(hits / wanted[name], hits / np.arange(1, len(hits) + 1))

    columns = range(len(THRESHOLDS))
    return {name: np.array([average(name, k) for k in columns]) for name in wanted if wanted[name]}


def _match(found: list[Found], truth: list[Annotation]) -> list[list[bool | None]]:
    """At each threshold: a hit, a false alarm, or None if it is a difficult object's.

    A detection has only the object that it overlaps most, even if a better one has taken that.
    """
    if not truth:
        return [[False] * len(THRESHOLDS) for _ in found]
    boxes = [[f.annotation.box for f in found], [annotation.box for annotation in truth]]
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
    samples: Sequence[Sample], predictions: Predictions, kind: Literal["bbox", "segm"]
) -> Precisions:
    """The APs by pycocotools, at 101 recall points and for objects of any area."""
    names = sorted({annotation.name for sample in samples for annotation in sample.annotations})
    truth = [[Found(annotation, 1) for annotation in sample.annotations] for sample in samples]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            *(_index(samples, side, names, kind) for side in (truth, predictions)), kind
        )
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, 1e10]], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    by_class = evaluation.eval["precision"][..., 0, 0].mean(axis=1).T
    return {name: values for name, values in zip(names, by_class, strict=True) if values[0] >= 0}


def _index(samples: Sequence[Sample], found_in: Predictions, names: list[str], kind: str) -> COCO:
    """A pycocotools index with our own ids from 1, as it takes a match with id 0 for none."""
    categories = {name: k for k, name in enumerate(names)}
    records: list[dict[str, Any]] = []
    for image, (sample, in_sample) in enumerate(zip(samples, found_in, strict=True)):
        for annotation, score in in_sample:
            if annotation.name not in categories:
                continue
            left, top, right, bottom = annotation.box
            records.append(
                {"id": len(records) + 1, "image_id": image, "score": score, "area": 1}
                | {"category_id": categories[annotation.name], "iscrowd": int(annotation.is_crowd)}
                | {"bbox": [left, top, right - left, bottom - top]}
                | ({"segmentation": sample.rle(annotation)} if kind == "segm" else {})
            )
    images = [{"id": k, "width": s.size[0], "height": s.size[1]} for k, s in enumerate(samples)]
    index: Any = COCO()
    index.dataset = {
        "images": images,
        "annotations": records,
        "categories": [{"id": k} for k in categories.values()],
    }
    index.createIndex()
    return index

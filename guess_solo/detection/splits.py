"""The samples that a transfer trains on, and those that it is scored on."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from guess_solo.data.annotations import Sample
from guess_solo.data.coco import read_coco
from guess_solo.data.splits import HELD_OUT_SHARE
from guess_solo.detection.config import SHAPES, Format, Task, TransferData
from guess_solo.detection.layouts import Layout, find_layout
from guess_solo.detection.shapes import draw_samples
from guess_solo.detection.voc import read_voc
from guess_solo.errors import InputError

log = logging.getLogger(__name__)


class Splits(NamedTuple):
    format: Format
    train: list[Sample]
    held_out: list[Sample]
    classes: list[str]
    """The classes that are trained on. Class k has the label k + 1, and the background 0."""

    def digest(self) -> str:
        """Of the training annotations, wherever their files lie."""
        digest = hashlib.sha256()
        for sample in self.train:
            annotations = [(annotation.name, annotation.box) for annotation in sample.targets()]
            digest.update(ascii((getattr(sample.image, "name", ""), annotations)).encode())
        return digest.hexdigest()[:12]


def protocol_of(data: TransferData) -> str:
    return SHAPES if data.train_path == SHAPES else _layout(data).format


def load_splits(data: TransferData, task: Task) -> Splits:
    if data.train_path == SHAPES:
        format: Format = "voc" if task == "detection" else "coco"
        train, held_out = draw_samples(64, seed=0), draw_samples(16, seed=1)
    else:
        layout = _layout(data)
        format, (train, held_out) = layout.format, _read(layout, task)

    train = [sample for sample in train if data.keep_empty or sample.targets()]
    classes = sorted({annotation.name for sample in train for annotation in sample.targets()})
    annotations = (annotation for sample in held_out for annotation in sample.annotations)
    scored = {
        annotation.name
        for annotation in annotations
        if not (annotation.is_crowd or annotation.is_difficult)
    }
    if not classes or not scored:
        purpose = "score on" if classes else "train on"
        raise InputError(f"{data.val_path or data.train_path} has no object to {purpose}.")
    if unseen := sorted(scored - set(classes)):
        log.warning("These classes are only held out, and so score 0: %s", ", ".join(unseen))
    return Splits(format, train, held_out, classes)


def _layout(data: TransferData) -> Layout:
    layout = find_layout(Path(data.train_path).expanduser().absolute())
    if data.val_path is None:
        return layout
    other = find_layout(Path(data.val_path).expanduser().absolute())
    if other.format != layout.format:
        raise InputError(f"{data.train_path} and {data.val_path} are in different formats.")
    return layout._replace(held_out=other.held_out or other.train)


def _read(layout: Layout, task: Task) -> tuple[list[Sample], list[Sample]]:
    if (task, layout.format) == ("segmentation", "voc"):
        raise InputError("VOC's XML files hold no masks. Segmentation needs data in COCO's format.")

    def read(paths: list[Path]) -> list[Sample]:
        if layout.format == "voc":
            return [sample for path in paths for sample in read_voc(path)]
        return [sample for path in paths for sample in read_coco(path, task == "segmentation")]

    train, held_out = read(layout.train), read(layout.held_out)
    if not layout.held_out:
        is_held_out = np.random.default_rng(0).permutation(len(train)) < HELD_OUT_SHARE * len(train)
        held_out = [sample for sample, chosen in zip(train, is_held_out, strict=True) if chosen]
        train = [sample for sample, chosen in zip(train, is_held_out, strict=True) if not chosen]
    first, second = ({Path(str(s.image)).resolve() for s in part} for part in (train, held_out))
    if shared := first & second:
        raise InputError(
            f"{len(shared)} training image(s) are held out too, such as {min(shared)}."
        )
    return train, held_out

"""Tells the folders of classes from those that only wrap them, and from folders of masks."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from guess_solo.data.finding import ANNOTATION, note_annotations
from guess_solo.data.sources.split_names import split_named

CONTAINER = re.compile(
    r"((jpeg|rgb|raw|all)[ _-]?)?(images?|imgs?|photos?|pictures?|data(set)?)|archive|jpe?g|png",
    re.IGNORECASE,
)
GOOD = re.compile(r"good|normal|ok", re.IGNORECASE)
"""The names under which a lone folder is surely a class: that of images without a fault."""


def is_wrapper(name: str) -> bool:
    """Whether a lone folder of this name says nothing about its images."""
    return bool(CONTAINER.fullmatch(name) or split_named(name))


def without_wrappers(names: list[str]) -> list[str]:
    """Relative paths without any lone folder such as `images/` at their start."""
    tops = {name.partition("/")[0] for name in names if "/" in name}
    if len(tops) != 1 or not is_wrapper(top := tops.pop()):
        return names
    return without_wrappers([name.removeprefix(f"{top}/") for name in names])


def masks_among(paths: Iterable[str]) -> set[str]:
    """The files in folders such as `masks/`, if `images/` beside it has most of their names."""
    folders, containers = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for path in paths:
        folders[path.rpartition(os.sep)[0]].append(path)
    for folder in folders:
        parent, _, name = folder.rpartition(os.sep)
        if CONTAINER.fullmatch(name):
            containers[parent].append(folder)
    masks = set[str]()
    for folder, files in folders.items():
        parent, _, name = folder.rpartition(os.sep)
        if ANNOTATION.fullmatch(name):
            images = {_sample(file) for other in containers[parent] for file in folders[other]}
            paired = sum(_sample(file) in images for file in files)
            masks.update(files if 2 * paired > len(files) else ())
    if masks:
        note_annotations(len(masks), min(masks))
    return masks


def _sample(path: str) -> str:
    """The name that an image and its mask share: `0001`, for `0001_mask.png` too."""
    stem = path.rpartition(os.sep)[2].rpartition(".")[0]
    start, _, ending = stem.replace("-", "_").rpartition("_")
    return stem[: len(start)] if start and ANNOTATION.fullmatch(ending) else stem

"""Each labelled image of a `data` section, with the table or the folder that labelled it."""

import os
from pathlib import Path
from typing import NamedTuple

from guess_solo.config.data import Data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.files import Files, files_at
from guess_solo.data.sources.trees import expanded, is_tree
from guess_solo.data.splits import named_splits

IN_MEMORY = "<python>/"
"""Stands before the name of a labelled image that is no file."""


class Label(NamedTuple):
    name: str
    place: str
    """The table or folder that gave it. It is empty for a label from Python."""
    is_held_out: bool = False
    """Whether `data.val_fraction` keeps it from being learnt."""
    is_check: bool = False


def read_labels(data: Data) -> tuple[dict[str, Label], ImageSet]:
    """The labels by path, and all training images, be they labelled or not."""
    images = named_splits(data.model_copy(update={"val_path": None}))[0]
    held_out = set(paths_of(images.split(data.val_fraction)[1])) if data.val_fraction else ()
    first, *others = list(map(str, data.train_places)) or [""]
    origins = {
        path: str(place)
        for place in (reversed(data.train_places) if others else ())
        for path in _labelled_by(place, images, data)
    }
    labelled = images.labelled()
    rows = zip(paths_of(labelled), labelled.labels, labelled.are_checks().tolist(), strict=True)
    return {
        path: Label(images.classes[label], origins.get(path, first), path in held_out, is_check)
        for path, label, is_check in rows
    }, images


def paths_of(images: ImageSet) -> list[str]:
    return images.names() if images.has_files else [IN_MEMORY + name for name in images.names()]


def files_in(place: Path, data: Data) -> Files:
    return files_at([place], data.orbits == "files", data.literal)


def _labelled_by(place: Path, images: ImageSet, data: Data) -> list[str]:
    if not all(map(is_tree, trees := expanded([place]))):
        return ImageSet.of(files_in(place, data)).labelled().names()
    starts = tuple(f"{tree}{os.sep}" for tree in trees)
    return [path for path in images.names() if path.startswith(starts)]

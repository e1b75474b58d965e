"""Tells the masks of images from images."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from guess_solo.data.decoding import read_image
from guess_solo.data.finding import ANNOTATION, note_annotations
from guess_solo.data.sources.trees import CONTAINER
from guess_solo.errors import InputError

COMPARED = 4
"""How many of a folder's files are looked at."""
MAX_COLOURS = 24
"""A mask has a colour for each kind of region. A picture has far more."""
NEAR_BLACK_OR_WHITE = 24
"""In levels of 255. JPEG and resizing blur a mask's edges."""
MASKS_SHARE, PICTURES_SHARE = 0.93, 0.75
"""A mask has at least the first share of such pixels, and an ordinary picture below the second."""


def named_masks(paths: Iterable[str]) -> set[str]:
    """The files that are called masks, and have the names of other images.

    They are `1_mask.png` beside `1.png`, and those in `masks/` beside `images/`.
    """
    folders = _by_folder(paths)
    images_by_parent = defaultdict[str, list[str]](list)
    for folder, files in folders.items():
        parent, _, name = folder.rpartition(os.sep)
        if CONTAINER.fullmatch(name):
            images_by_parent[parent] += files

    masks = set[str]()
    for folder, files in folders.items():
        stems = set(map(_stem, files))
        with_ending = [file for file in files if _sample(file) != _stem(file)]
        masks.update(file for file in with_ending if _sample(file) in stems)
        parent, _, name = folder.rpartition(os.sep)
        if ANNOTATION.fullmatch(name):
            samples = set(map(_sample, images_by_parent[parent]))
            if 2 * sum(_sample(file) in samples for file in files) > len(files):
                masks.update(files)
    if masks:
        note_annotations(len(masks), min(masks))
    return masks


def suspected_mask(paths: Iterable[str]) -> tuple[str, str] | None:
    """A mask and its image, if a folder has other images' names and the pixels of masks."""
    folders = _by_folder(paths)
    by_stem = defaultdict[str, list[str]](list)
    for files in folders.values():
        for file in files:
            by_stem[_stem(file)].append(file)

    for folder, files in folders.items():
        sample = files[:: max(1, len(files) // COMPARED)][:COMPARED]
        namesakes = {file: _namesakes(file, by_stem) for file in sample}
        paired = [file for file in sample if namesakes[file]]
        if 2 * len(paired) <= len(sample) or not all(_kind(file) == "mask" for file in paired):
            continue
        # Drawings and scans in black and white look like masks, but so do their namesakes.
        is_called_mask = ANNOTATION.fullmatch(Path(folder).name)
        for file in paired:
            for other in namesakes[file]:
                if is_called_mask or _kind(other) == "picture":
                    return file, other
    return None


def _namesakes(file: str, by_stem: dict[str, list[str]]) -> list[str]:
    """Some files in other folders of this name, or of this name without its first or last word."""
    stem, folder = _stem(file), file.rpartition(os.sep)[0]
    stems = {stem, re.sub(r"[-_. ][^-_. ]*$", "", stem), re.sub(r"^[^-_. ]*[-_. ]", "", stem)}
    alike = (other for key in sorted(stems) for other in by_stem.get(key, []))
    others = (other for other in alike if other.rpartition(os.sep)[0] != folder)
    return list(itertools.islice(others, COMPARED))


def _kind(file: str) -> str:
    """`mask` or `picture` by a file's pixels, or nothing if they do not tell."""
    try:
        image = read_image(Path(file), draft_side=256)
    except InputError:
        return ""
    image.thumbnail((128, 128), Image.Resampling.NEAREST, reducing_gap=None)
    pixels = np.asarray(image)
    extreme = np.mean(np.minimum(pixels, 255 - pixels).max(axis=2) <= NEAR_BLACK_OR_WHITE)
    if extreme >= MASKS_SHARE or image.getcolors(MAX_COLOURS):
        return "mask"
    return "picture" if extreme < PICTURES_SHARE else ""


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict[str, list[str]](list)
    for path in paths:
        folders[path.rpartition(os.sep)[0]].append(path)
    return folders


def _stem(path: str) -> str:
    return path.rpartition(os.sep)[2].rpartition(".")[0]


def _sample(path: str) -> str:
    """The name that an image and its mask share: `0001`, for `0001_mask.png` too."""
    stem = _stem(path)
    start, _, ending = stem.replace("-", "_").rpartition("_")
    return stem[: len(start)] if start and ANNOTATION.fullmatch(ending) else stem

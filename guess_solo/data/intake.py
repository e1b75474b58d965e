"""A pass over image files, which names those that cannot be read."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from guess_solo.data.image_set import ImageSet
from guess_solo.data.images import read_image
from guess_solo.data.options import Data, Unreadable
from guess_solo.errors import InputError

log = logging.getLogger(__name__)

MAX_DECODED_SIDE = 128
MAX_DECODED_BYTES = 2**31
FILES_A_TASK = 32


def read_each(
    paths: np.ndarray, read: Callable[[Path], np.ndarray], unreadable: Unreadable, threads: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and the pixels of each readable file, in order and in bounded memory."""
    skipped = 0
    outcomes = _attempts(paths, read, max(1, threads))
    progress = tqdm(outcomes, "Reading images", len(paths), leave=False, disable=None)
    for index, outcome in enumerate(progress):
        if not isinstance(outcome, InputError):
            yield index, outcome
        elif unreadable == "error" or len(paths) == 1:
            raise outcome
        else:
            log.warning("%s", outcome)
            skipped += 1
    if skipped == len(paths):
        raise InputError(f"None of the {len(paths)} images can be read.")
    if skipped:
        log.warning("Skipped %d unreadable of %d images.", skipped, len(paths))


def _attempts(
    paths: np.ndarray, read: Callable[[Path], np.ndarray], threads: int
) -> Iterator[np.ndarray | InputError]:
    def attempt(path: str) -> np.ndarray | InputError:
        try:
            return read(Path(path))
        except InputError as error:
            return error

    def task(start: int) -> list[np.ndarray | InputError]:
        return [attempt(path) for path in paths[start : start + FILES_A_TASK]]

    starts = range(0, len(paths), FILES_A_TASK)
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), threads):
            for outcomes in pool.map(task, starts[first : first + threads]):
                yield from outcomes


def take_in(images: ImageSet, data: Data, threads: int = 1) -> ImageSet:
    """The readable images: as bytes in memory if they are small and of one size, else as files."""
    if images.is_decoded or not len(images):
        return images
    rows: list[int] = []
    pixels: np.ndarray | None = None
    for row, image in read_each(images.images, _if_small, data.unreadable, threads):
        if not rows and 0 < image.nbytes * len(images) <= MAX_DECODED_BYTES:
            pixels = np.empty((len(images), *image.shape), np.uint8)
        if pixels is not None and image.shape == pixels.shape[1:]:
            pixels[len(rows)] = image
        elif data.dataset == "custom":
            pixels = None
        else:
            return images  # A published data set is not worth reading through.
        rows.append(row)
    readable = images.select(np.array(rows))
    return readable if pixels is None else replace(readable, images=pixels[: len(rows)])


def _if_small(path: Path) -> np.ndarray:
    image = read_image(path, draft_side=MAX_DECODED_SIDE + 1)
    return np.asarray(image) if max(image.size) <= MAX_DECODED_SIDE else np.empty(0)

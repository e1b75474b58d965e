"""A pass over a source's images, which names those that cannot be read."""

import contextlib
import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
from PIL import Image

from guess_solo.config.data import Data, Unreadable
from guess_solo.config.views import View
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import Picture, size_of
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.errors import InputError, TooManySkipped
from guess_solo.messages import with_progress

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_DECODED_SIDE = 128
MAX_DECODED_BYTES = 2**31
FILES_A_TASK = 32
NAMED_FAULTS = 10
MAX_SKIPPED = 0.1
WATCHED_IMAGES, WATCHED_SET = 64, 4096
FLAT = 17
"""In levels of 255. Twelve bits that are taken for sixteen span one fewer."""


class Skips:
    """Counts the unreadable ones among `total` images, and decides whether to go on without."""

    def __init__(self, unreadable: Unreadable, total: int) -> None:
        self.unreadable, self.total, self.count = unreadable, total, 0

    def add(self, error: InputError) -> None:
        if self.unreadable == "error" or self.total == 1:
            raise error
        self.count += 1
        if self.count <= NAMED_FAULTS:
            log.warning("%s", error)

    def refuse_too_many(self, errors: Sequence[InputError]) -> None:
        """Stop now if these faults would stop a pass. Otherwise the pass is left to name them."""
        if len(errors) == self.total or self._are_too_many(len(errors)):
            for error in errors:
                self.add(error)
            self.finish()

    def _are_too_many(self, count: int) -> bool:
        return self.unreadable == "auto" and count > MAX_SKIPPED * self.total

    def finish(self) -> None:
        """Report the count, once all images have been tried."""
        if not self.count:
            return
        if self.count == self.total:
            raise TooManySkipped(f"None of the {self.total} images can be read.")
        if self._are_too_many(self.count):
            raise TooManySkipped(
                f"{self.count} of the {self.total} images cannot be read, which is over a tenth. "
                "Nothing was replaced. To go on without them, add data.unreadable=skip."
            )
        more = f" The first {NAMED_FAULTS} are named above." if self.count > NAMED_FAULTS else ""
        log.warning("Skipped %d unreadable of %d images.%s", self.count, self.total, more)


def for_a_sample(unreadable: Unreadable) -> Unreadable:
    """The setting for some of the images, whose share of faults says little about all."""
    return "skip" if unreadable == "auto" else unreadable


def read_each(
    images: ImageSet,
    convert: Callable[[Picture], T],
    unreadable: Unreadable | Skips,
    threads: int,
    task: str = "Reading images",
    ahead: int = 0,
) -> Iterator[tuple[int, T]]:
    """Yield each readable image's index and its conversion, in order and in bounded memory.

    If `images` are part of a larger set, give that set's `Skips` and finish it afterwards. At least
    `ahead` images are read while the caller is busy, if there are several threads.
    """

    def watching(index: int) -> T:
        picture = images.picture(index)
        if index % max(1, len(images) // WATCHED_IMAGES) == 0:
            flat.append(_is_flat(picture))
        return convert(picture)

    skips = unreadable if isinstance(unreadable, Skips) else Skips(unreadable, len(images))
    flat: list[bool] = []
    threads = max(1, threads) if images.source._is_thread_safe else 1
    outcomes = _attempts(watching, len(images), threads, ahead)
    for index, outcome in enumerate(with_progress(outcomes, task, len(images))):
        if isinstance(outcome, InputError):
            skips.add(outcome)
        else:
            yield index, outcome
    if skips is not unreadable:
        skips.finish()
    is_most_of_the_set = 2 * len(images) >= min(skips.total, WATCHED_SET)
    if is_most_of_the_set and 2 * sum(flat) > len(flat) > 1:
        log.warning(
            "Most images come out flat, with hardly any contrast. If they are not meant to, train "
            "with data.bands.ranges set to the values that matter, such as [0,4095]."
        )


def _is_flat(picture: Picture) -> bool:
    if isinstance(picture, np.ndarray):
        sample = picture[:: 1 + picture.shape[0] // 64, :: 1 + picture.shape[1] // 64]
    else:
        sample = np.asarray(picture.resize((48, 48), Image.Resampling.NEAREST))
    values = np.sort(sample.reshape(-1, sample.shape[2]).T, kind="stable")
    extremes = values.shape[1] // 500  # So many at either end count for nothing.
    return bool((values[:, -1 - extremes] - values[:, extremes] < FLAT).all())


def _attempts(
    read: Callable[[int], T], count: int, threads: int, ahead: int
) -> Iterator[T | InputError]:
    def attempt(index: int) -> T | InputError:
        try:
            return read(index)
        except InputError as error:
            return error

    def task(start: int) -> list[T | InputError]:
        return [attempt(index) for index in range(count)[start : start + size]]

    size = max(1, min(FILES_A_TASK, count // (4 * threads)))  # A few large files are shared too.
    starts = range(0, count, size)
    if threads == 1:  # A user's data set may belong to the thread that opened it.
        yield from map(attempt, range(count))
        return
    queued = threads + math.ceil(ahead / size)
    with ThreadPoolExecutor(threads) as pool:
        tasks = deque(pool.submit(task, start) for start in starts[:queued])
        for start in starts[queued:]:  # The next images are read while these are used.
            tasks.append(pool.submit(task, start))
            yield from tasks.popleft().result()
        for last in tasks:
            yield from last.result()


def readable(images: ImageSet, data: Data, threads: int = 1, may_trust: bool = False) -> ImageSet:
    """The readable images, which are kept in memory if they are small and of one size.

    With `may_trust`, a published set that stays on disk is not read through.
    """
    if images.pixels is not None or not len(images):
        return images
    rows: list[int] = []
    pixels: np.ndarray | None = None
    drafts = replace(images, draft_side=MAX_DECODED_SIDE + 1)
    for row, image in read_each(drafts, _if_small, data.unreadable, threads):
        if not rows and 0 < image.nbytes * len(images) <= MAX_DECODED_BYTES:
            pixels = np.empty((len(images), *image.shape), image.dtype)
        if pixels is not None and (image.shape, image.dtype) == (pixels.shape[1:], pixels.dtype):
            pixels[len(rows)] = image
        elif data.is_published and may_trust:
            return replace(images, has_stand_ins=data.unreadable != "error")
        else:
            pixels = None
        rows.append(row)
    found = images.select(np.array(rows))
    return found if pixels is None else found.decoded(pixels[: len(rows)])


def begins_large(images: ImageSet) -> bool:
    """Whether the first image is too large for `readable` to keep any in memory."""
    with contextlib.suppress(InputError):
        return not _if_small(replace(images, draft_side=MAX_DECODED_SIDE + 1).picture(0)).size
    return False


def read_squares(images: ImageSet, side: int, data: Data, threads: int = 1) -> ImageSet:
    """The readable images, framed and in memory as squares."""
    steps = Preprocessing.of(View(crop_size=side, num_crops=1), images.centre and 1)
    rows, pixels = list[int](), np.empty(0)
    drafts = replace(images, draft_side=side)
    for row, square in read_each(drafts, steps.framed, data.unreadable, threads):
        pixels = pixels if rows else np.empty((len(images), *square.shape), square.dtype)
        pixels[len(rows)] = square
        rows.append(row)
    return images.select(np.array(rows)).decoded(pixels[: len(rows)])


def _if_small(picture: Picture) -> np.ndarray:
    return np.asarray(picture) if max(size_of(picture)) <= MAX_DECODED_SIDE else np.empty(0)

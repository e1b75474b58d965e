"""Opens a session behind the page, and embeds its images while the user begins."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from guess_solo.classify.app.labels_file import LabelsFile
from guess_solo.classify.app.session import Session
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.review.collecting import each_file_once
from guess_solo.data.boxes import file_by_file
from guess_solo.data.image_set import ImageSet
from guess_solo.data.table import Row, Table
from guess_solo.errors import InputError
from guess_solo.messages import Progress

FIRST_IMAGES, FIRST_SECONDS = 128, 3
"""The session begins with at least so many images, if all take longer than this."""
GROWTH = 2
LEAST_AT_ONCE, MOST_AT_ONCE = 32, 8192


class Background:
    """Runs `open_run`, and then embeds the `images` in random order.

    Attributes:
        progress: What it is doing. It is empty once all is done.
        failure: What has stopped it.
        is_settled: Set once there is a session or a failure.
    """

    def __init__(
        self,
        open_run: Callable[[], tuple[LoadedRun, LabelsFile]],
        images: list[Path],
        tile: int | None = None,
    ) -> None:
        self._open_run, self._images, self._tile = open_run, images, tile
        self.session: Session | None = None
        self.progress = "Getting the network ready for your images"
        self.failure: BaseException | None = None
        self.is_settled, self._is_stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped.set()
        if self.session:
            self._thread.join()

    def _run(self) -> None:
        try:
            loaded, file = self._open_run()
            self._embed(loaded, file, each_file_once(loaded.images(self._images, self._tile)))
        except Exception as error:  # The command raises it, or else the page shows it.
            self.failure = error
        finally:
            self.progress = ""
            self.is_settled.set()

    def _embed(self, loaded: LoadedRun, file: LabelsFile, images: ImageSet) -> None:
        assert images.table
        _yield_to_answers()
        shuffled = images.select(_reading_order(images.names()))
        encoder, progress = loaded.encoder.for_a_sample(), Progress(0, len(images))
        start, done, shown, size = time.monotonic(), 0, 0, LEAST_AT_ONCE
        while done < len(images):
            if self._is_stopped.is_set():
                return
            began, part = time.monotonic(), shuffled.select(slice(done, done + size))
            lock = self.session.networks if self.session else contextlib.nullcontext()
            with lock, contextlib.suppress(InputError):  # The session counts what cannot be read.
                encoder.embed(part)
            done += len(part)
            size = min(2 * size, MOST_AT_ONCE) if time.monotonic() - began < 1 else LEAST_AT_ONCE
            self.progress = f"Reading image {done:,} of {len(images):,}{progress.left(done)}"

            is_due = done >= max(FIRST_IMAGES, GROWTH * shown) and done < len(images)
            if is_due and time.monotonic() - start > FIRST_SECONDS:
                self._show(loaded, file, [images.table.rows[row] for row in shuffled.rows[:done]])
                shown = done
        self._show(loaded, file, [images.table.rows[row] for row in images.rows], is_whole=True)

    def _show(
        self, loaded: LoadedRun, file: LabelsFile, rows: list[Row], is_whole: bool = False
    ) -> None:
        """Hand the session these images, after its own, so that those keep their numbers."""
        if not self.session:
            self.session = Session(loaded, self._images, file, Table(rows), is_whole, self._tile)
            self.is_settled.set()
            return
        by_path = {path: Row(path) for path in self.session.collection.paths}
        by_path |= {row.path: row for row in rows}
        self.session.grow(Table(list(by_path.values())), is_whole)


def _reading_order(names: list[str]) -> np.ndarray:
    """A random order, which begins with the images that a new run has been adapted on.

    After those, each file's boxes come in turn, so that it is not decoded for every one.
    """
    first, rest = np.split(np.random.default_rng(0).permutation(len(names)), [FIRST_IMAGES])
    return np.array([*first, *file_by_file(names, rest.tolist())])


def _yield_to_answers() -> None:
    if sys.platform == "linux":  # Only there has a thread a priority of its own.
        os.nice(10)

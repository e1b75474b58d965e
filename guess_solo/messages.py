"""Where the package's progress and warnings go."""

import logging
import shlex
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

log = logging.getLogger("guess_solo")

QUIET_SECONDS = 60
QUIET_SECONDS_OF_A_LOOP = 10

T = TypeVar("T")


def print_messages() -> None:
    """Print each message as a plain line on the standard error, as a command does."""
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", ".*decompression bomb")  # We refuse the image ourselves.


def print_messages_unless_handled() -> None:
    """Print messages during a long call from Python, unless the program has set up logging."""
    if not log.hasHandlers() and log.level == logging.NOTSET:
        print_messages()


def printable(text: str) -> str:
    """The text without control characters, and without any bytes that are not UTF-8."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def duration(seconds: float) -> str:
    for unit, length in [("days", 86_400), ("hours", 3600), ("min", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(1, seconds):.0f} s"


class Progress:
    """The time that some steps will still take, at the pace since `done` of them."""

    def __init__(self, done: int, total: float) -> None:
        self.first, self.total = done, total
        self.start = self.last_line = time.monotonic()

    def is_due(self, seconds: float | None = None) -> bool:
        return time.monotonic() - self.last_line >= (QUIET_SECONDS if seconds is None else seconds)

    def left(self, done: float) -> str:
        """The end of a line that is about to be printed."""
        self.last_line = time.monotonic()
        if not self.first < done < self.total:
            return ""
        pace = (self.last_line - self.start) / (done - self.first)
        return f", about {duration(pace * (self.total - done))} left"


def with_progress(items: Iterable[T], task: str, total: int) -> Iterator[T]:
    """Yield the items, with a bar on a terminal and a line now and then anywhere else."""
    from tqdm.auto import tqdm

    bar, progress = tqdm(items, task, total, leave=False, disable=None, delay=1), Progress(0, total)
    for done, item in enumerate(bar):
        if bar.disable and progress.is_due(QUIET_SECONDS_OF_A_LOOP):
            print_messages_unless_handled()
            log.info("%s: %d of %d%s", task, done, total, progress.left(done))
        yield item


def command_line(*words: str | Path) -> str:
    """A `guess-solo` command that can be pasted into a shell."""
    # A path that starts with a dash would be taken for a flag.
    texts = (f"./{w}" if isinstance(w, Path) and str(w).startswith("-") else str(w) for w in words)
    return f"guess-solo {shlex.join(texts)}"


def suggest_command(purpose: str, *words: str | Path) -> None:
    log.info("%s: %s", purpose, command_line(*words))

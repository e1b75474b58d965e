"""Where the package's progress and warnings go."""

import logging
import time
import warnings

log = logging.getLogger("guess_solo")

QUIET_SECONDS = 60


def print_messages() -> None:
    """For a command: each as a plain line on the standard error."""
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", ".*decompression bomb")  # We refuse the image ourselves.


def print_messages_unless_handled() -> None:
    """For a long call from Python. A program that has set up logging keeps its own way."""
    if not log.hasHandlers() and log.level == logging.NOTSET:
        print_messages()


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

    def is_due(self) -> bool:
        return time.monotonic() - self.last_line >= QUIET_SECONDS

    def left(self, done: int) -> str:
        """The end of a line that is about to be printed."""
        self.last_line = time.monotonic()
        if not self.first < done < self.total:
            return ""
        pace = (self.last_line - self.start) / (done - self.first)
        return f", about {duration(pace * (self.total - done))} left"

"""Where the package's progress and warnings go."""

import logging
import warnings

log = logging.getLogger("guess_solo")


def print_messages() -> None:
    """For a command: each as a plain line on the standard error."""
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", ".*decompression bomb")  # We refuse the image ourselves.


def print_messages_unless_handled() -> None:
    """For a long call from Python. A program that has set up logging keeps its own way."""
    if not log.hasHandlers() and log.level == logging.NOTSET:
        print_messages()

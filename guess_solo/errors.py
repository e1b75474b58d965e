"""The exceptions that commands report without a traceback."""

import difflib
import importlib.util
import sys
from collections.abc import Callable, Iterable

__all__ = ["InputError"]


class InputError(ValueError):
    """A config, data set, run or tensor that cannot be used. The message says why."""


class NoLabels(InputError):
    """The images have too few classes to fit a classifier."""


class NothingToScore(InputError):
    """No labelled image is left over, once each class has one to learn from."""


class NoWeights(InputError):
    """Pretrained weights cannot be downloaded."""


class Diverged(InputError):
    """Training has reached values that are not finite."""

    def __str__(self) -> str:
        return f"{self.args[0]} Nothing was saved after that. Try a lower rate under another name."


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence naming the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command, and turn a refusal into a line of text."""
    try:
        return command() or 0
    except (InputError, OSError) as error:
        # A data loader puts its worker's traceback in front of the message.
        message = str(error).rpartition(f"{InputError.__name__}: ")[2].strip()
        print(f"guess-solo: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f"This needs the {extra} extra. In a clone, run: pip install '.[{extra}]'")

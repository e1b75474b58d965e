"""The exceptions that commands report without a traceback."""

import difflib
import importlib.util
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence

__all__ = ["InputError"]

SHOWN_CHOICES = 4
NO_MEMORY = r"MemoryError|out of memory|can't allocate memory|not enough memory|bad_alloc"
ENDINGS = {
    NO_MEMORY: (
        "There is not enough memory. Free some, or start a run with a smaller batch or image size."
    ),
    r"DataLoader worker .* (killed by signal|exited unexpectedly)": (
        "A process that reads images has died, most often for want of memory. "
        "Try a lower data.num_workers."
    ),
    r"Connection (closed|reset) by peer|Broken pipe|NCCL communicator was aborted": (
        "Another process of this run has died."
    ),
}
"""What torch's `RuntimeError`s say, and what that means."""


class InputError(ValueError):
    """A config, data set, run or tensor that cannot be used. The message says why."""


class Ambiguous(InputError):
    """A table that plainly describes the images, but can be read in two ways."""


class Question(Ambiguous):
    """Something about a table that only its user knows.

    Attributes:
        key: The argument that answers it. It is also a flag, and a key in the section `data`.
        choices: The likely answers, the likeliest first.
    """

    def __init__(self, text: str, key: str, choices: Sequence[str]) -> None:
        super().__init__(text, key, choices)
        self.text, self.key, self.choices = text, key, choices
        self.flag = f"--{key.replace('_', '-')}"

    def __str__(self) -> str:
        answers = " or ".join(f"{self.key}={choice!r}" for choice in self.choices[:SHOWN_CHOICES])
        return f"{self.text} Give {answers}. It is also {self.flag}, and the key data.{self.key}."

    def with_commands(self, words: Sequence[str]) -> str:
        """The message for a user who has typed these words after `guess-solo`."""
        lines = [f"{self.text} Say so with {self.flag}, or the key data.{self.key}:"]
        for choice in self.choices[:SHOWN_CHOICES]:
            answer = [f"{self.flag}={choice}"] if choice.startswith("-") else [self.flag, choice]
            lines.append(f"  guess-solo {shlex.join([*words, *answer])}")
        return "\n".join(lines)


class NoImages(InputError):
    """A Parquet or Arrow file has no column of images."""


class NoLabels(InputError):
    """The images have too few classes to fit a classifier."""


class TooManySkipped(InputError):
    """So many images cannot be read that a result would mislead."""


class NothingToScore(InputError):
    """No labelled image is left over, once each class has one to learn from."""


class NoWeights(InputError):
    """Pretrained weights cannot be downloaded."""


class NotFinite(InputError):
    """A block's weights or features are infinite or not numbers."""


class Diverged(NotFinite):
    """Training has reached values that are not finite."""

    def __str__(self) -> str:
        return f"{self.args[0]} Nothing was saved after that. Try a lower rate, in a new run."


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence naming the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def exit_status(command: Callable[[], int | None], how_to_continue: str = "") -> int:
    """Run a command, and turn a refusal or an ending that is no fault of ours into a line."""
    try:
        return command() or 0
    except (InputError, OSError) as error:
        # A data loader puts its worker's traceback in front of the message.
        status, message = 2, str(error).rpartition(f"{InputError.__name__}: ")[2].strip()
    except KeyboardInterrupt:
        status, message = 130, f"Interrupted. {how_to_continue}"
    except (MemoryError, RuntimeError) as error:
        text = f"{type(error).__name__}: {error}"
        if not (cause := next((c for sign, c in ENDINGS.items() if re.search(sign, text)), None)):
            raise
        status, message = 1, f"{cause} {how_to_continue}"
    print(f"guess-solo: {message}".rstrip(), file=sys.stderr)
    return status


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f"This needs the {extra} extra. In a clone, run: pip install '.[{extra}]'")

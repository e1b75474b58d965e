"""The one exception that commands report without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A config, data set, run or tensor that cannot be used. The message says why."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence naming the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""

"""Commands that are printed for the user to run next."""

import shlex
from pathlib import Path

from guess_solo.messages import log


def suggest_command(purpose: str, *words: str | Path) -> None:
    # A path that starts with a dash would be taken for a flag.
    texts = (f"./{w}" if isinstance(w, Path) and str(w).startswith("-") else str(w) for w in words)
    log.info("%s: guess-solo %s", purpose, shlex.join(texts))

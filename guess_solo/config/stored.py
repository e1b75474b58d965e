"""What marks a stored file as ours, and of which format."""

from pathlib import Path

from guess_solo.errors import InputError

FORMAT_VERSION = 3
"""Of checkpoints and run folders. A change to either needs a new number and a migration."""

CHECKPOINT_KEY = "guess_solo"


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this guess-solo reads up to {FORMAT_VERSION}. "
            "Upgrade guess-solo."
        )

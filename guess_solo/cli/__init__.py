"""The `guess-solo` command."""

from guess_solo.cli.main import main

__all__ = ["main"]

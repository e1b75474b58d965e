"""Tests the machine that it runs on: `guess-solo check`."""

__all__: list[str] = []

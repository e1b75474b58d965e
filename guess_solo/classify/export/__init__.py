"""Writes a run's networks in forms that load without this package."""

__all__: list[str] = []

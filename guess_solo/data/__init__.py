"""Data sets, image reading and views."""

__all__: list[str] = []

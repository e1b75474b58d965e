"""Cuts videos into orbits. It needs the `video` extra."""

__all__: list[str] = []

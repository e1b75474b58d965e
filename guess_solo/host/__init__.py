"""Presents either version of solo-learn in the shape of its main branch.

Nothing outside this package imports `solo` or picks a Lightning namespace.
"""

from guess_solo.host import discovery  # noqa: F401 - makes `solo` importable

__all__: list[str] = []

"""Presents either version of solo-learn in the shape of its main branch.

Nothing outside this package imports `solo` or picks a Lightning namespace. Both take seconds to
load, so a module here imports `discovery` only if it needs them.
"""

__all__: list[str] = []

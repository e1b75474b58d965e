"""Finds what two splits have in common."""

import contextlib
from collections import defaultdict

import numpy as np

from guess_solo.data.image_set import ImageSet
from guess_solo.errors import InputError


def shared_orbits(first: ImageSet, second: ImageSet) -> str | None:
    """A phrase that names the orbits that both splits have, or None. They go by their names."""
    if first.orbits is None or second.orbits is None:
        return None
    shared = np.intersect1d(first.orbits, second.orbits)
    return f"{len(shared)} orbit(s), such as {shared[0]}" if len(shared) else None


def shared_images(first: ImageSet, second: ImageSet) -> str | None:
    """A phrase that names the images that both splits have, or None. Copies count too."""
    return describe_copies(copies_of(first, second), second)


def copies_of(first: ImageSet, second: ImageSet) -> dict[int, str]:
    """For each index of `second` whose image is also in `first`, its name there."""
    known = defaultdict(list)
    for index, row in enumerate(first.rows.tolist()):
        known[first.source.checksum(row)].append(index)
    known.pop(None, None)
    copies = {}
    for index, row in enumerate(second.rows.tolist()):
        alike = known.get(second.source.checksum(row), ())
        with contextlib.suppress(InputError):  # An unreadable image is in neither split.
            same = (k for k in alike if np.array_equal(_pixels(first, k), _pixels(second, index)))
            if (match := next(same, None)) is not None:
                copies[index] = first.source.name(first.rows[match])
    return copies


def describe_copies(copies: dict[int, str], images: ImageSet) -> str | None:
    for index, original in copies.items():
        names = dict.fromkeys([original, images.source.name(images.rows[index])])
        return f"{len(copies)} image(s), such as {' and '.join(names)}"
    return None


def _pixels(images: ImageSet, index: int) -> np.ndarray:
    return np.asarray(images.picture(index))

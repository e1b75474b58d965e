"""Finds what two splits have in common."""

import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from guess_solo.data.image_set import ImageSet


def shared_orbits(first: ImageSet, second: ImageSet) -> str | None:
    """A phrase that names them, if there are any. Orbits are told apart by their names."""
    if first.orbits is None or second.orbits is None:
        return None
    shared = np.intersect1d(first.orbits, second.orbits)
    return f"{len(shared)} orbit(s), such as {shared[0]}" if len(shared) else None


def shared_files(first: ImageSet, second: ImageSet) -> str | None:
    """Likewise for files, of which a copy counts under any name."""
    ours, theirs = _by_size(first), _by_size(second)
    sizes = sorted(ours.keys() & theirs.keys())
    known = {_digest(path): path for size in sizes for path in ours[size]}
    pairs = [(known.get(_digest(path)), path) for size in sizes for path in theirs[size]]
    shared = [" and ".join(map(str, dict.fromkeys(pair))) for pair in pairs if pair[0]]
    return f"{len(shared)} image(s), such as {shared[0]}" if shared else None


def _by_size(images: ImageSet) -> dict[int, list[Path]]:
    groups = defaultdict(list)
    for path in map(images.source._file, images.rows):
        if path and path.is_file() and (size := path.stat().st_size):
            groups[size].append(path)
    return groups


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()

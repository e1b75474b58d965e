"""What a user's training images were, so that a later change can be told."""

import os
import zlib
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from guess_solo.data.datasets import load_images_at
from guess_solo.data.options import Data

Inventory = dict[str, tuple[Any, ...]]
"""For each file: its class, the checksum of its bytes if it can be opened, and with orbits its
orbit and whether it is canonical."""

EXAMPLES = 3


def take_inventory(data: Data) -> Inventory:
    """Empty for a published data set."""
    if data.dataset != "custom":
        return {}
    source = Path(data.train_path or "")
    images = load_images_at(source, has_orbits=data.orbits == "files")
    root = source if source.is_dir() else source.parent
    paths = tqdm(images.images, "Checksums", leave=False, disable=None)
    names = [*images.classes, None]  # UNLABELLED is -1.
    more = [part.tolist() for part in (images.orbits, images.is_canonical) if part is not None]
    return {
        path.removeprefix(f"{root}{os.sep}"): (names[label], _checksum(Path(path)), *place)
        for path, label, *place in zip(paths, images.labels, *more, strict=True)
    }


def _checksum(path: Path) -> int | None:
    try:
        return zlib.crc32(path.read_bytes())
    except OSError:
        return None


def differences(old: Inventory, new: Inventory) -> list[str]:
    both = old.keys() & new.keys()
    kinds = {
        "added": new.keys() - both,
        "removed": old.keys() - both,
        "relabelled": {name for name in both if old[name][0] != new[name][0]},
        "edited": {name for name in both if old[name][1] != new[name][1]},
        "regrouped": {name for name in both if tuple(old[name][2:]) != new[name][2:]},
    }
    return [f"{len(names)} {kind}: {_some(names)}" for kind, names in kinds.items() if names]


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:EXAMPLES]) + (", ..." if len(names) > EXAMPLES else "")

"""What a user's training images were, so that a later change can be told."""

import os
import zlib
from pathlib import Path

from tqdm.auto import tqdm

from guess_solo.data.datasets import load_images_at
from guess_solo.data.options import Data

Inventory = dict[str, tuple[str | None, int | None]]
"""For each file: its class, and the checksum of its bytes if it can be opened."""

EXAMPLES = 3


def take_inventory(data: Data) -> Inventory:
    """Empty for a published data set."""
    if data.dataset != "custom":
        return {}
    source = Path(data.train_path or "")
    images, root = load_images_at(source), source if source.is_dir() else source.parent
    paths = tqdm(images.images, "Checksums", leave=False, disable=None)
    names = [*images.classes, None]  # UNLABELLED is -1.
    return {
        path.removeprefix(f"{root}{os.sep}"): (names[label], _checksum(Path(path)))
        for path, label in zip(paths, images.labels, strict=True)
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
    }
    return [f"{len(names)} {kind}: {_some(names)}" for kind, names in kinds.items() if names]


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:EXAMPLES]) + (", ..." if len(names) > EXAMPLES else "")

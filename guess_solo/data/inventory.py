"""What a user's training images were, so that a later change can be told."""

from typing import Any

from guess_solo.data.image_set import ImageSet
from guess_solo.messages import with_progress

Inventory = dict[str, tuple[Any, ...]]
"""For each image: its class, its checksum if it can be opened, and with orbits its
orbit and whether it is canonical."""

EXAMPLES = 3


def take_inventory(images: ImageSet) -> Inventory:
    source, rows = images.source, with_progress(images.rows.tolist(), "Checksums", len(images))
    names = [*images.classes, None]  # UNLABELLED is -1.
    more = [part.tolist() for part in (images.orbits, images.is_canonical) if part is not None]
    prefix = images.table.prefix if images.table else ""
    return {
        source.name(row).removeprefix(prefix): (names[label], source.checksum(row), *place)
        for row, label, *place in zip(rows, images.labels, *more, strict=True)
    }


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

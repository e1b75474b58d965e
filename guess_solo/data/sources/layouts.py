"""Finds the training and the held-out images in a place that holds both."""

import logging
import re
from collections import defaultdict
from pathlib import Path

from guess_solo.config.data import Data, Places, describe_places
from guess_solo.data.archives import is_archive
from guess_solo.data.sources.files import files_at
from guess_solo.data.sources.names import UNLABELLED_NAMES
from guess_solo.data.sources.trees import contents, folders_in

log = logging.getLogger(__name__)

HELD_OUT_NAMES = ("val", "valid", "validation", "test")
"""The first that has labels is taken."""
SPLIT_NAME = re.compile(r"(?:seg)?(train|val|valid|validation|test)(?:ing)?(?:set|data|images)?")

Parts = dict[str, list[Path]]


def with_splits(data: Data) -> Data:
    """With `train_path` and, unless it is set, `val_path` at the splits inside `train_path`."""
    if data.dataset != "custom" or data.literal or not isinstance(data.train_path, str):
        return data
    parts = _by_folder(place := Path(data.train_path)) or _by_shard(place)
    if not parts:
        return data
    held_out = (parts[name] for name in HELD_OUT_NAMES if name in parts)
    val_path = data.val_path or _as_key(next(filter(_has_labels, held_out), []))
    data = data.model_copy(update={"train_path": _as_key(parts["train"]), "val_path": val_path})
    log.info("Training images: %s. Held out: %s.", data.place, describe_places(val_path) or "none")
    return data


def split_named(name: str) -> str:
    """The split that a folder of this name holds, or nothing."""
    match = SPLIT_NAME.fullmatch(re.sub(r"[\s_-]", "", name.lower()))
    return match[1] if match else ""


def split_of_shard(name: str) -> str:
    return next(filter(None, map(split_named, re.findall("[A-Za-z]+", name))), "")


def _by_folder(place: Path) -> Parts:
    """A train is also a vehicle, so a folder of that name among others like it is a class."""
    parts, others = defaultdict[str, list[Path]](list), []
    for folder in folders_in(place):
        if split := split_named(folder.name):
            parts[split].append(folder)
        else:
            others.append(folder)
    unlabelled = [folder for folder in others if folder.name.lower() in UNLABELLED_NAMES]
    if "train" not in parts:
        return {}
    if len(parts) == 1 and (classes := [folder for folder in others if folder not in unlabelled]):
        is_nested = all(map(folders_in, classes))
        if is_nested or not folders_in(parts["train"][0]):
            return {}
    return parts | {"train": parts["train"] + [f for f in unlabelled if not folders_in(f)]}


def _by_shard(place: Path) -> Parts:
    parts = defaultdict[str, list[Path]](list)
    if place.is_dir() and any(map(is_archive, (*place.glob("*"), *place.glob("*/*train*")))):
        for shard in contents(place)[1]:
            parts[split_of_shard(shard.name)].append(shard)
    return parts if "train" in parts else {}


def _has_labels(places: list[Path]) -> bool:
    return all(contents(p) != ([], []) for p in places if p.is_dir()) and any(
        files_at(places).labels
    )


def _as_key(places: list[Path]) -> Places | None:
    return str(places[0]) if len(places) == 1 else list(map(str, places)) or None

"""Finds the training and the held-out images in a place that holds both."""

import contextlib
import functools
import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from guess_solo.config.data import Data, Places, Reading, describe_places
from guess_solo.data.finding import real_paths
from guess_solo.data.labels import is_unlabelled
from guess_solo.data.sources.columns import Columns
from guess_solo.data.sources.folders import tables_among
from guess_solo.data.sources.places import read_places
from guess_solo.data.sources.sheets import read_sheet
from guess_solo.data.sources.split_names import HELD_OUT_NAMES, TRAIN, split_named, split_within
from guess_solo.data.sources.trees import (
    STRAY_IMAGES,
    contents,
    entries_in,
    folders_in,
    is_table,
    is_tree,
    path_in,
)
from guess_solo.errors import InputError

log = logging.getLogger(__name__)

Parts = dict[str, list[Path]]
"""The folders or shards of each split."""


def with_splits(data: Data) -> Data:
    """As `found_splits`, and log what was found."""
    if (found := found_splits(data)) is not data:
        held_out = describe_places(found.val_path) or "none"
        if found.val_fraction:
            held_out = f"{found.val_fraction:.0%} of them"
        _note_splits(found.place, held_out)
    return found


@functools.lru_cache(maxsize=1)  # A command names the same place several times.
def _note_splits(train: str, held_out: str) -> None:
    log.info("Training images: %s. Held out: %s.", train, held_out)


def found_splits(data: Data) -> Data:
    """`data` with `train_path`, and any unset `val_path`, at the splits inside `train_path`."""
    if data.dataset != "custom":
        return data
    found = {place: _parts(place, data.literal) for place in data.train_places}
    if not any(found.values()):
        return data
    train = [path for place, parts in found.items() for path in parts.get("train", [place])]
    val_path = data.val_path
    if not val_path:
        scored = [path for parts in found.values() for path in _scored(parts, data.reading)]
        val_path = _as_key(scored)
    return data.model_copy(update={"train_path": _as_key(train), "val_path": val_path})


def held_out_in(places: Iterable[Path]) -> list[Path]:
    """Every split in these places but the training one, be it labelled or not."""
    layouts = (parts for place in places for parts in _layouts(place).values())
    return [path for parts in layouts for name in HELD_OUT_NAMES for path in parts.get(name, ())]


def held_out_files(places: Iterable[Path], reading: Reading) -> set[str]:
    """The real paths of the images in these held-out places, as far as they can be listed."""
    paths = []
    for place in places:
        with contextlib.suppress(InputError):
            rows = read_places([place], reading).rows
            # A place with a column of splits holds the training images too.
            has_splits = any(row.split for row in rows)
            paths += [row.path for row in rows if row.is_held_out or not has_splits]
    return set(real_paths(paths))


def _parts(place: Path, literal: bool) -> Parts:
    """The splits inside a place. With `literal` names, folders that may be classes are none."""
    layouts = _layouts(place)
    if literal:
        parts = next(iter(layouts.values())) if len(layouts) == 1 else {}
        is_split = parts and parts["train"] != [place] and not _is_flat(parts["train"][0])
        return parts if is_split else {}
    if len(layouts) > 1:
        first, second, *_ = sorted(layouts, key=lambda folder: (not layouts[folder], folder))
        raise InputError(
            f"{place} holds more than one data set: {first} has splits of its own, apart from "
            f"{second}. Name the one that is meant, or put all splits in one folder, as in "
            "train/CLASS. To take all images for training, set data.literal=true."
        )
    return next(iter(layouts.values()), {})


def _layouts(place: Path) -> dict[Path, Parts]:
    """The splits in a place, by the folder that holds them.

    Images beside such a folder count as a data set without splits. If a table's column gives the
    splits, the same place stands for both.
    """
    layouts = _by_names(place)
    if not layouts and _has_column_of_splits(place):
        return {place: {"train": [place], "val": [place]}}
    return layouts


def _has_column_of_splits(place: Path) -> bool:
    """Whether this table, or this folder's, says which images are held out."""
    with contextlib.suppress(InputError):  # It is raised again when the images are listed.
        tables = [place] if is_table(place) else tables_among(place, [place])
        for table in tables:
            splits = set(Columns(read_sheet(table), Reading()).splits())
            if TRAIN in splits and len(splits) > 1:
                return True
    return False


def _by_names(place: Path) -> dict[Path, Parts]:
    if not is_tree(place):
        return {}
    if parts := _by_folder(place):
        return {place: parts}
    files, shards = contents(place) if place.is_dir() else ([], [])
    if shards:
        return _by_shard(place, shards)
    if place.is_dir():
        return _by_inner_folder({path_in(place, file): file for file in files})
    return _by_inner_folder({path: entry.name for path, entry in entries_in([place]).items()})


def _by_folder(place: Path) -> Parts:
    """The splits among a place's own folders. A `train` beside other classes is a class."""
    parts, others = defaultdict[str, list[Path]](list), []
    for folder in folders_in(place):
        if split := split_named(folder.name):
            parts[split].append(folder)
        else:
            others.append(folder)
    unlabelled = [folder for folder in others if is_unlabelled(folder.name)]
    if "train" not in parts:
        return {}
    if len(parts) == 1 and (classes := [folder for folder in others if folder not in unlabelled]):
        is_nested = all(map(folders_in, classes))
        if is_nested or not folders_in(parts["train"][0]):
            return {}
    return parts | {"train": parts["train"] + [f for f in unlabelled if not folders_in(f)]}


def _by_inner_folder(names: dict[str, str]) -> dict[Path, Parts]:
    """Folders further down that hold a training and a held-out split. `names` are by path."""
    images: dict[str, int] = defaultdict(int)
    tops: dict[str, str] = {}
    for path, name in names.items():
        images[folder := path.rpartition(os.sep)[0]] += 1
        tops[folder] = path[: -len(name)]
    found: dict[Path, set[str]] = defaultdict(set)
    for folder, top in tops.items():
        below = Path(folder[len(top) :])
        for inner in (below, *below.parents):
            if split := split_named(inner.name):
                found[top / inner.parent].add(split)
    roots = [root for root, splits in found.items() if "train" in splits and len(splits) > 1]
    layouts = {root: _by_folder(root) for root in roots}
    others = [folder for folder in images if not any(map(Path(folder).is_relative_to, roots))]
    if roots and sum(images[folder] for folder in others) > STRAY_IMAGES:
        layouts[Path(others[0])] = {}
    return layouts


def _by_shard(place: Path, shards: list[Path]) -> dict[Path, Parts]:
    """The splits of shards, by their own names or else a folder's, as in `train/0.parquet`."""
    layouts: dict[Path, Parts] = defaultdict(lambda: defaultdict(list))
    for shard in shards:
        below = shard.relative_to(place)
        folders = [parent for parent in reversed(below.parents) if split_named(parent.name)]
        of_folder = split_named(folders[-1].name) if folders else ""
        if split := split_within(shard.name) or of_folder:
            root = (folders[-1] if split == of_folder else below).parent
            layouts[place / root][split].append(shard)
    is_split = len(layouts) > 1 or any("train" in parts for parts in layouts.values())
    return dict(layouts) if is_split else {}


def _is_flat(place: Path) -> bool:
    """Whether it is a folder with images but no folders in it."""
    if place.is_file() or folders_in(place):
        return False
    return not place.is_dir() or bool(contents(place)[0])


def _scored(parts: Parts, reading: Reading) -> list[Path]:
    """The first held-out split that has labels."""
    for name in HELD_OUT_NAMES:
        if name in parts and _has_labels(parts[name], reading):
            return parts[name]
    return []


def _has_labels(places: list[Path], reading: Reading) -> bool:
    if any(place.is_dir() and contents(place) == ([], []) for place in places):
        return False
    reading = reading._replace(literal=False, has_orbits=False)
    return any(read_places(places, reading).for_scoring().labels)


def _as_key(places: list[Path]) -> Places | None:
    return str(places[0]) if len(places) == 1 else list(map(str, places)) or None

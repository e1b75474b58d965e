"""The images in folders and archives, and the folders that they lie in."""

import contextlib
import glob
import itertools
import os
import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from guess_solo.data import archives
from guess_solo.data.finding import (
    OTHER_SUFFIXES,
    SUFFIXES,
    find_files,
    images_among,
    is_clutter,
)
from guess_solo.data.sources.once import once
from guess_solo.data.sources.split_names import split_named
from guess_solo.errors import InputError, NoImages

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".xlsm")
MAX_SHARDS = 100_000
STRAY_IMAGES = 10
"""Up to this many images beside a data set are taken for the pictures of its description."""
SHARD_NAME = re.compile(
    r"\.(parquet|arrow)$|\d\.tar$|(\b|_)(train|val|test)\w*\b.*\.(tar|zip)$", re.I
)
CONTAINER = re.compile(
    r"((jpeg|rgb|raw|all)[ _-]?)?(images?|imgs?|photos?|pictures?|data(set)?)|archive|jpe?g|png",
    re.IGNORECASE,
)
GOOD = re.compile(r"good|normal|ok", re.IGNORECASE)
"""The names under which a lone folder is surely a class: that of images without a fault."""


class Found(NamedTuple):
    """An image in a folder or an archive."""

    name: str
    """The path below the place that was named. Its folders give the class and the orbit."""
    label: str | None = None
    """Set if an archive holds a label beside the image."""


def is_wrapper(name: str) -> bool:
    """Whether a lone folder of this name says nothing about its images."""
    return bool(CONTAINER.fullmatch(name) or split_named(name))


def without_wrappers(names: list[str]) -> list[str]:
    """Relative paths without any lone folder such as `images/` at their start."""
    tops = [*{name.partition("/")[0] for name in names if "/" in name}]
    if len(tops) != 1 or not is_wrapper(tops[0]):
        return names
    return without_wrappers([name.removeprefix(f"{tops[0]}/") for name in names])


def is_tree(place: Path) -> bool:
    return place.is_dir() or (archives.locate(place) is not None and not _is_packed_table(place))


def is_table(place: Path) -> bool:
    return (place.is_file() and not is_tree(place)) or _is_packed_table(place)


def _is_packed_table(place: Path) -> bool:
    return place.suffix.lower() in TABLE_SUFFIXES and archives.stamp(place) is not None


def is_there(place: Path) -> bool:
    return all(path.exists() or is_tree(path) or is_table(path) for path in expanded([place]))


def path_in(place: Path, name: str) -> str:
    """A path as this system spells it, so that a table's and a folder's are the same text."""
    return f"{place}{os.sep}{name.replace('/', os.sep)}"


def images_below(folder: Path) -> list[str]:
    """The relative paths of the images in a folder, which may lie in an archive."""
    with contextlib.suppress(InputError):
        if folder.is_dir():
            return find_files(folder, SUFFIXES)
        if archives.locate(folder):
            return [entry.name for entry in _in_archive(folder).values()]
    return []


def expanded(places: Sequence[Path]) -> list[Path]:
    """The places with `*.tar` and `{000..009}.tar` written out, unless a file has that name."""
    found: list[Path] = []
    for place in places:
        is_pattern = not os.path.lexists(place) and place.suffix.lower() in archives.SUFFIXES
        if is_pattern and (span := re.search(r"\{(\d+)\.\.(\d+)\}", text := str(place))):
            numbers = range(int(span[1]), int(span[2]) + 1)[:MAX_SHARDS]
            paths = [text.replace(span[0], f"{n:0{len(span[1])}}", 1) for n in numbers]
        else:
            paths = sorted(glob.glob(str(place))) if is_pattern else []  # noqa: PTH207
        found += map(Path, paths or [str(place)])
    return found


def entries_in(places: Sequence[Path]) -> dict[str, Found]:
    """The images in folders and archives, by path. A folder that wraps them all is no class."""
    loose, packed = dict[str, Found](), dict[str, Found]()
    for place in places:
        files, shards = contents(place) if place.is_dir() else ([], [place])
        inside = {path: entry for shard in shards for path, entry in _in_archive(shard).items()}
        if not files and not inside:
            raise InputError(f"There are no images in {place}.")
        for file in files:  # Of a folder and one inside it, the outer one gives the class.
            path = path_in(place, file)
            if path not in loose or len(file) > len(loose[path].name):
                loose[path] = Found(file)
        packed |= inside
    cut = len(_wrapper([entry.name for entry in packed.values()]))
    return loose | {path: Found(name[cut:], label) for path, (name, label) in packed.items()}


@once
def contents(folder: Path) -> tuple[list[str], list[Path]]:
    """A folder's images, or else its archives if it has no images or only strays."""
    of_archives = (*archives.SUFFIXES, *archives.PACKED_SUFFIXES)
    files = find_files(folder, (*SUFFIXES, *OTHER_SUFFIXES, *of_archives))
    images = images_among(files, folder)
    packed = [file for file in files if file.lower().endswith(of_archives)]
    # Hugging Face's library leaves such files beside a data set.
    packed = [f for f in packed if not Path(f).name.startswith(("cache-", "metadata."))]
    if images:
        shards = [folder / file for file in packed if SHARD_NAME.search(file)]
        if len(images) > STRAY_IMAGES:  # A tar or a zip may be what they were unpacked from.
            shards = [shard for shard in shards if shard.suffix.lower() not in (".tar", ".zip")]
        return ([], shards) if _hold_far_more(shards, len(images)) else (images, [])
    readable = list(filter(archives.is_archive, (folder / file for file in packed)))
    for file in () if readable else packed:
        archives.refuse_if_packed(folder / file)
    return [], readable


def _hold_far_more(shards: list[Path], count: int) -> bool:
    held = 0
    for shard in shards:
        try:
            held += len(archives.open_archive(shard).images())
        except NoImages:  # A table of labels, say.
            continue
        except InputError:
            if count <= STRAY_IMAGES:
                raise
        if held > 2 * count:
            return True
    return False


def folders_in(place: Path) -> list[Path]:
    """A place's folders. In an archive, those within any folder that wraps it all."""
    if place.is_dir():
        return sorted(p for p in place.iterdir() if p.is_dir() and not is_clutter(p.name))
    names = [entry.name for entry in _in_archive(place).values()] if is_tree(place) else []
    wrapper = _wrapper(names)
    inside = (name.removeprefix(wrapper).partition("/") for name in names)
    return sorted(place / wrapper / top for top in {top for top, _, rest in inside if rest})


def other_formats_in(folder: Path, skipped: Collection[str]) -> list[str]:
    """The relative paths of images that cannot be read, in the folders that are not `skipped`."""
    if folder.is_dir():
        inner = (path for path in folders_in(folder) if path.name not in skipped)
        return [f"{p.name}/{file}" for p in inner for file in find_files(p, OTHER_SUFFIXES)]
    archive, start = _located(folder)
    names = (n.removeprefix(start) for n in archive.files if n.startswith(start))
    others = (name for name in names if "/" in name and name.lower().endswith(OTHER_SUFFIXES))
    return sorted(name for name in others if name.partition("/")[0] not in skipped)


def _in_archive(place: Path) -> dict[str, Found]:
    archive, start = _located(place)
    return {
        path_in(archive.path, name): Found(name.removeprefix(start), label)
        for name, label in archive.images().items()
        if name.startswith(start)
    }


def _located(place: Path) -> tuple[archives.Archive, str]:
    """The archive that a place lies in, and how the names of the files below that place start."""
    path, folder = archives.locate(place) or (place, "")
    return archives.open_archive(path), f"{folder}/" if folder else ""


def _wrapper(names: list[str]) -> str:
    """The folders that all these paths start with, up to any that is the class of good images."""
    folders = {name.rpartition("/")[0] for name in names}
    common = posixpath.commonpath(list(folders)) if folders else ""
    parts = itertools.takewhile(lambda part: part and not GOOD.fullmatch(part), common.split("/"))
    return "".join(f"{part}/" for part in parts)

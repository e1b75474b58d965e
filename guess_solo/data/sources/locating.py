"""Finds the files that a sheet's cells name.

A cell may lack its folder or its extension, as long as exactly one file fits. A file that only has
the same name may be another picture, so it is taken only below an `image_root` that the user names.
"""

import contextlib
import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from guess_solo.data.archives import stamp
from guess_solo.data.finding import is_image_name
from guess_solo.data.sources.sheets import Sheet
from guess_solo.data.sources.split_names import TRAIN, split_within
from guess_solo.data.sources.trees import images_below, is_tree
from guess_solo.errors import InputError, Question
from guess_solo.messages import with_progress

ABSOLUTE = re.compile(r"/|\w+:/")
"""The start of an absolute path, a drive or an address."""
UPLOAD = re.compile(r"^[0-9a-f]{8}-")
"""What Label Studio puts before the name of an uploaded file."""
MAX_NAMESAKES = 8
"""More are not needed to show that a name alone does not tell."""

Parts = tuple[str, ...]
Matches = dict[str, list[str]]
"""The files that each cell could mean."""


class Locator:
    def __init__(self, sheet: Sheet, image_root: str | None = None) -> None:
        self.sheet, self.has_root = sheet, bool(image_root)
        self.root = Path(image_root) if image_root else sheet.folder
        if self.has_root and not is_tree(self.root):
            raise InputError(f"The image root {self.root} is no folder or archive.")
        self._entries = functools.cache(_entries_by_spelling)

    def absolute(self, cell: str) -> str:
        return _below(self.root, cell)

    def exact(self, cell: str) -> str | None:
        """The file that a cell names as it stands."""
        folders = [self.root, self.sheet.folder] if self.has_root else [self.root]
        for folder in folders if cell else []:
            path = _below(folder, cell)
            if stamp(path):
                return path
        return None

    def only_fit(self, cell: str) -> str | None:
        """The one file that fits a cell which lacks its folder or its extension."""
        files = self._fits(cell.replace("\\", "/"))
        return files[0] if len(files) == 1 else None

    def any_namesake(self, cell: str) -> str | None:
        """Some file with the cell's name. It shows that a column holds paths, and no more."""
        _, files = self._namesakes(cell.replace("\\", "/"))
        return min(files, default=None)

    def find_all(self, cells: Collection[str]) -> dict[str, str]:
        """The file of each cell that leads to one."""
        found = {}
        for cell in with_progress(cells, "Finding the images", len(cells)):
            if path := self.exact(cell) or self._respelt(cell):
                found[cell] = path

        # If only a few cells of one style lead nowhere, their files are gone, and none stands in.
        bare = [cell for cell in cells if "/" not in cell]
        for alike in (bare, [cell for cell in cells if "/" in cell]):
            missing = [cell for cell in alike if cell not in found]
            if self.has_root or 2 * len(missing) > len(alike):
                found |= self._one_each({cell: self._fits(cell) for cell in missing})

        missing = [cell for cell in cells if cell not in found]
        is_most_missing = 2 * len(missing) > len(cells)
        absolute = [cell for cell in missing if ABSOLUTE.match(cell)]
        if self.has_root:
            found |= self._one_each(self._best_namesakes(missing if is_most_missing else absolute))
            if cells and not found:
                raise InputError(f"None of the images of {self.sheet.name} is in {self.root}.")
        elif is_most_missing:
            namesakes = self._best_namesakes(missing)
            if namesakes or 2 * len(absolute) > len(cells):
                raise self._where_are_they(min(namesakes or absolute), namesakes)
        return found

    def _respelt(self, cell: str) -> str | None:
        """The one file that Windows or macOS would open by this path."""
        path = self._opened_as(Path(self.absolute(cell)))
        return str(path) if path and os.path.isfile(path) else None  # noqa: PTH113

    def _opened_as(self, path: Path) -> Path | None:
        if os.path.lexists(path):
            return path
        folder = None if path == path.parent else self._opened_as(path.parent)
        alike = self._entries(folder).get(_folded(path.name), []) if folder else []
        return alike[0] if len(alike) == 1 else None

    def _fits(self, cell: str) -> list[str]:
        """The files that a cell would name if it had all of its folders and its extension."""
        path = Path(self.absolute(cell))
        if ABSOLUTE.match(cell) or not path.is_relative_to(self.root):
            alike = self._entries(path.parent).get(f"{_folded(path.name)}.*", [])
            return [str(file) for file in alike]
        folders, files = path.relative_to(self.root).parts[:-1], []
        keys = {(folders[0], path.name), (folders[-1], path.name)} if folders else {("", path.name)}
        for parts in sorted({parts for key in keys for parts in self._index.get(key, [])}):
            whole = (*self.root.parts, *parts[:-1])
            if parts[: len(folders)] == folders or _shared_ending(whole, folders) == len(folders):
                files.append(str(self.root.joinpath(*parts)))
        beside = [file for file in files if Path(file).parent == path.parent]
        return beside if beside and folders else files

    def _namesakes(self, cell: str) -> tuple[int, list[str]]:
        """The files of the cell's name that end in most of its folders, and how many those are."""
        if ABSOLUTE.match(cell):  # It may be an address, with its file in a query.
            cell = unquote(re.sub(r"/\?\w+=", "/", cell).partition("?")[0])
        *folders, name = cell.split("/")
        if ("", name) not in self._index:
            name = UPLOAD.sub("", name)
        by_shared = defaultdict(list)
        for parts in self._index.get((folders[-1], name), []) if folders else []:
            shared = _shared_ending((self.root.name, *parts[:-1]), tuple(folders))
            by_shared[shared].append(str(self.root.joinpath(*parts)))
        if most := max(by_shared, default=0):
            return most, by_shared[most]
        by_name_alone = self._index.get(("", name), [])[:MAX_NAMESAKES]
        return 0, [str(self.root.joinpath(*parts)) for parts in by_name_alone]

    def _best_namesakes(self, cells: Collection[str]) -> Matches:
        """Each cell's namesakes, without those that other cells show to be other pictures."""
        found = {cell: self._namesakes(cell) for cell in cells}
        # Where some rows agree with their files in a folder too, a name alone is not enough.
        needed = int(any(shared for shared, _ in found.values()))
        best: dict[str, int] = defaultdict(int)
        for shared, files in found.values():
            for file in files:
                best[file] = max(best[file], shared)

        matches = {}
        for cell, (shared, files) in found.items():
            own = [file for file in files if best[file] == shared]
            if own and shared >= needed:
                matches[cell] = own
        return matches

    def _one_each(self, matches: Matches) -> dict[str, str]:
        """Each cell's file. A cell with several is asked about, and a file of several refused."""
        cells_by_file: dict[str, str] = {}
        for cell, files in sorted(matches.items()):
            if len(files) > 1:
                first, second = (os.path.relpath(file, self.root) for file in files[:2])
                raise Question(
                    f"In {self.sheet.name}, {cell} could be {first} or {second}. Write out each "
                    "path, or name the one folder that holds the table's images.",
                    "image_root",
                    _parting_folders(files),
                )
            for file in files:
                other = cells_by_file.setdefault(file, cell)
                if self.has_root and Path(other).parent != Path(cell).parent:
                    raise InputError(
                        f"In {self.sheet.name}, {other} and {cell} could both be {file}. "
                        "Write out each path."
                    )
        return {cell: files[0] for cell, files in matches.items() if files}

    def _where_are_they(self, example: str, namesakes: Matches) -> Question:
        text = f"Most images of {self.sheet.name} are not where it says, such as {example}."
        text += " If they are on a drive that is not connected, connect it."
        if not namesakes:
            advice = "If they have moved, name the folder that now holds them."
            return Question(f"{text} {advice}", "image_root", ["FOLDER"])
        files = namesakes[example]
        parents = [Path(file).parent for own in namesakes.values() for file in own]
        choices = _parting_folders(files) if len(files) > 1 else [os.path.commonpath(parents)]
        advice = (
            f"{files[0]} has the same name, but may be another picture. Name its folder only if "
            "it holds the same pictures."
        )
        return Question(f"{text} {advice}", "image_root", choices)

    @functools.cached_property
    def _index(self) -> dict[tuple[str, str], list[Parts]]:
        """The images below the root, by a folder and a name or stem.

        The folder is their first, their last, or none. `train.csv` means no image in `test/`.
        """
        stem = Path(self.sheet.name).stem
        is_for_training = split_within(stem) == TRAIN or stem.startswith(TRAIN)
        index = defaultdict(list)
        for file in images_below(self.root):
            parts = tuple(file.split("/"))
            *folders, name = parts
            if is_for_training and folders and split_within(folders[0]) == "test":
                continue
            for folder in {"", *folders[:1], folders[-1] if folders else self.root.name}:
                index[folder, name].append(parts)
                index[folder, name.rpartition(".")[0]].append(parts)
        return index


def _below(folder: Path, cell: str) -> str:
    return os.path.abspath(os.path.join(folder, cell))  # noqa: PTH100, PTH118


def _shared_ending(first: Parts, second: Parts) -> int:
    """The number of last parts in which two paths agree."""
    count = 0
    while count < min(len(first), len(second)) and first[-1 - count] == second[-1 - count]:
        count += 1
    return count


def _parting_folders(files: list[str]) -> list[str]:
    """For each file, its folder at the level where the paths first differ."""
    depth = len(Path(os.path.commonpath(files)).parts) + 1
    folders = (Path(*Path(file).parent.parts[:depth]) for file in files)
    return sorted(set(map(str, folders)))


def _entries_by_spelling(folder: Path) -> dict[str, list[Path]]:
    """A folder's entries by their folded names. An image is also under `STEM.*`."""
    entries = defaultdict(list)
    with contextlib.suppress(OSError, ValueError):
        for path in sorted(folder.iterdir()):
            entries[_folded(path.name)].append(path)
            if is_image_name(path.name):
                entries[f"{_folded(path.stem)}.*"].append(path)
    return entries


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()

"""Finds the images that a table names inexactly: by an id, by a path's end, or in another case."""

import contextlib
import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import unquote

from guess_solo.data.archives import stamp
from guess_solo.data.finding import ANNOTATION
from guess_solo.data.sources.split_names import TRAIN, split_within
from guess_solo.data.sources.trees import images_below
from guess_solo.errors import InputError

ELSEWHERE = re.compile(r"/|\w+:/")
"""The start of an absolute path, a drive or an address."""
UPLOAD = re.compile(r"^[0-9a-f]{8}-")
"""What Label Studio puts before the name of an uploaded file."""

Parts = tuple[str, ...]


class Locator:
    """Finds the files that the cells of one table name."""

    def __init__(self, table: Path) -> None:
        self.table, self._indexes = table, dict[Path, dict[str, list[Parts]]]()
        self._doubtful: dict[str, int] = {}
        """For another machine's paths, the number of folders that they share with their files."""

    def absolute(self, cell: str) -> str:
        return os.path.abspath(os.path.join(self.table.parent, cell))  # noqa: PTH100, PTH118

    def at(self, cell: str) -> str | None:
        """The file that a cell names exactly."""
        return None if not cell or is_missing(path := self.absolute(cell)) else path

    def near(self, cell: str) -> str | None:
        """The one file whose path ends as the cell does."""
        matches = self._matches(cell.replace("\\", "/"))
        return matches[0] if len(matches) == 1 else None

    def find_all(self, cells: Collection[str]) -> dict[str, str]:
        """The files of the cells that name none exactly.

        If only a few cells lead nowhere, their files are gone, and no namesake stands in.
        """
        missing = {cell: self.absolute(cell) for cell in cells if not self.at(cell)}
        spelt = find_by_spelling(missing.values())
        found = {cell: spelt[path] for cell, path in missing.items() if path in spelt}
        if 2 * (len(missing) - len(found)) <= len(cells):
            return found
        matches = {c: files for c in missing if c not in found and (files := self._matches(c))}
        # Where other rows agree with their files in a folder too, a name alone is a namesake.
        best = max(self._doubtful.values(), default=0)
        matches = {c: files for c, files in matches.items() if self._doubtful.get(c, best) == best}
        if any(len(files) > 1 for files in matches.values()):
            matches = self._in_the_likeliest_folder(matches)
        for cell, files in sorted(matches.items()):
            if len(files) > 1:
                first, second = (os.path.relpath(file, self.table.parent) for file in files[:2])
                raise InputError(
                    f"In {self.table}, {cell} could be {first} or {second}. "
                    "Write out each path, in a column called path."
                )
        return found | {cell: files[0] for cell, files in matches.items()}

    def _matches(self, cell: str) -> list[str]:
        """The files whose paths end most like the cell.

        Its folders must not contradict the file's, unless they are another machine's.
        """
        folder, root = Path(self.absolute(cell)).parent, self.table.parent
        is_here, is_inside = os.path.isdir(folder), folder.is_relative_to(root)  # noqa: PTH112
        was_here = is_inside and Path(cell).is_absolute()
        is_foreign = bool(ELSEWHERE.match(cell)) and not is_here and not was_here
        if is_here and not is_inside:  # It may lack just its extension.
            return [str(folder / f[0]) for f in self._named(folder, Path(cell).name) if len(f) == 1]
        given = cell
        if is_foreign:
            cell = unquote(re.sub(r"/\?\w+=", "/", cell).partition("?")[0])
        *above, name = (
            cell.split("/") if is_foreign else (*folder.parts[len(root.parts) :], Path(cell).name)
        )
        ranks = defaultdict(list)
        for file in self._named(root, name) or self._named(root, UPLOAD.sub("", name)):
            shared = len(os.path.commonprefix([above[::-1], list(file[-2::-1])]))  # noqa: RUF071
            is_below = list(file[: len(above)]) == above
            if is_foreign or is_below or shared == min(len(above), len(file) - 1):
                ranks[shared].append(str(root.joinpath(*file)))
        if is_foreign and ranks:
            self._doubtful[given] = max(ranks)
        return ranks[max(ranks)] if ranks else []

    def _named(self, root: Path, name: str) -> list[Parts]:
        """The images below `root` with this name or stem. `train.csv` means none in `test/`."""
        if root not in self._indexes:
            index = self._indexes[root] = defaultdict(list)
            ours = split_within(self.table.stem)
            for file in images_below(root):
                parts = tuple(file.split("/"))
                theirs = len(parts) > 1 and split_within(parts[0])
                if not (ours == TRAIN and theirs == "test"):
                    index[parts[-1]].append(parts)
                    index[parts[-1].rpartition(".")[0]].append(parts)
        return self._indexes[root].get(name, [])

    def _in_the_likeliest_folder(self, matches: dict[str, list[str]]) -> dict[str, list[str]]:
        """The matches within one folder, as `train` and `test`, or masks, may share their names."""
        folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for cell, files in matches.items():
            for file in files:
                top = os.path.relpath(file, self.table.parent).split(os.sep)[:-1][:1]  # noqa: PTH206
                folders["".join(top)][cell].append(file)
        stem = self.table.stem.lower()
        tops = [t for t in folders if not any(map(ANNOTATION.fullmatch, re.split(r"[\W_]", t)))]
        named = [top for top in tops if top and (split_within(top) or top.lower()) in stem]
        whole = [top for top in tops if len(folders[top]) == len(matches)]
        return next((folders[names[0]] for names in (named, whole) if len(names) == 1), matches)


def is_missing(path: str) -> bool:
    return stamp(Path(path)) is None


def find_by_spelling(missing: Iterable[str]) -> dict[str, str]:
    """For each of these paths, the one file that Windows or macOS would open by it, if any."""

    @functools.cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found = defaultdict(list)
        with contextlib.suppress(OSError, ValueError):
            for path in folder.iterdir():
                found[_folded(path.name)].append(path)
        return found

    def find(path: Path) -> Path | None:
        if os.path.lexists(path):
            return path
        folder = None if path == path.parent else find(path.parent)
        alike = entries(folder).get(_folded(path.name), []) if folder else []
        return alike[0] if len(alike) == 1 else None

    return {path: str(match) for path in missing if (match := find(Path(path))) and match.is_file()}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()

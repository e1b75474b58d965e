"""Finds a classifier's tables and images again after its run has been moved or copied.

A stored path is read as relative to the run, if what lies there proves to be the same. Another
project may have files of the same names.
"""

import contextlib
import itertools
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from guess_solo.config.data import Data
from guess_solo.data.archives import stamp
from guess_solo.data.boxes import file_and_box
from guess_solo.data.sources.places import list_images
from guess_solo.data.sources.trees import is_table, is_there
from guess_solo.errors import InputError
from guess_solo.features.digests import box_digest
from guess_solo.runs.files import checksum

COMPARED = 20


class Relocation:
    """`stored` are the labels as `Labels.to_dict` gave them, of a run that now lies at `run`."""

    def __init__(self, stored: dict[str, Any], run: Path) -> None:
        self.stored, self.home, self.run = stored, Path(stored["home"]), run.resolve()

    def image(self, path: str) -> str:
        moved = self._moved(path)
        return moved if moved != path and self._has_its_images and stamp(moved) else path

    def place(self, path: str) -> str:
        """Where a table or a folder is."""
        moved = self._moved(path)
        if moved == path or not is_there(Path(moved)):
            return path
        has_nothing_to_compare = not self.stored["embedded"]
        is_same = has_nothing_to_compare or self._has_its_images or self._is_its_table(path, moved)
        return moved if is_same else path

    def _moved(self, path: str) -> str:
        if self.run == self.home or not Path(path).is_absolute():
            return path
        if Path(path).drive != self.home.drive:
            return path
        return os.path.normpath(self.run / os.path.relpath(path, self.home))

    @cached_property
    def _has_its_images(self) -> bool:
        """Whether labelled images have gone along with the run."""
        pairs = ((self._moved(path), path, row) for path, row in self.stored["embedded"].items())
        there = ((new, row) for new, old, row in pairs if new != old and stamp(new))
        return any(
            _digest(path) == self.stored["digests"][row]
            for path, row in itertools.islice(there, COMPARED)
        )

    def _is_its_table(self, old: str, new: str) -> bool:
        """Whether a table is unchanged, or lists labelled images that have stayed behind."""
        if not is_table(Path(new)):
            return False
        if checksum(Path(new)) == self.stored["checksums"].get(old):
            return True
        with contextlib.suppress(InputError):
            rows = list_images(Path(new), Data.parse(self.stored["data"]).reading)
            return any(row.path in self.stored["embedded"] for row in rows)
        return False


def _digest(name: str) -> str:
    file, box = file_and_box(name)
    return box_digest(bytes.fromhex(checksum(Path(file))), box).hex()

"""Names for new files and folders that stay inside their folder, on any system."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePath

from guess_solo.data.boxes import Box
from guess_solo.errors import InputError

MAX_NAME = 50
"""In characters. Each may take four bytes, and a file's name may have 255."""
FORBIDDEN = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^\.|[. ]$|^$')
DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
"""Windows has no files of these names."""


def safe_name(text: str) -> str:
    name = FORBIDDEN.sub("_", text[:MAX_NAME])
    return f"_{name}" if DEVICES.fullmatch(name) else name


def stem_for(file: PurePath, box: Box | None) -> str:
    return "_".join([safe_name(file.stem), *map(str, box or ())])


class Names:
    """Hands out paths that differ even where case and accents do not count."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, itertools.count[int]] = {}

    def new(self, stem: PurePath | str, suffix: str = "") -> str:
        name = f"{stem}{suffix}"
        numbers = self._numbers.setdefault(_folded(name), itertools.count(2))
        while _folded(name) in self._taken:
            name = f"{stem}-{next(numbers)}{suffix}"
        self._taken.add(_folded(name))
        return name


def check_outside(folder: Path, inputs: Sequence[Path], flag: str) -> None:
    for place in inputs:
        if folder.resolve().is_relative_to(place.resolve()):
            raise InputError(
                f"Files in {folder} would be taken for images of {place}. Name another {flag}."
            )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()

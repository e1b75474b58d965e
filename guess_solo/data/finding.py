"""Finds the image files in a folder."""

import os
from pathlib import Path

from guess_solo.errors import InputError

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp", *HEIF_SUFFIXES,
)  # fmt: skip
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Those at any depth below `root`, relative to it and sorted. Hidden ones are left out."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    found = []
    for name, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
        folder = Path(name)
        folders[:] = [f for f in folders if not is_clutter(f) and not _is_loop(folder / f)]
        start = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        found += [start + f for f in files if f.lower().endswith(suffixes) and not is_clutter(f)]
    return sorted(found)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}.")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def _is_loop(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))

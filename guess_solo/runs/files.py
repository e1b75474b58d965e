"""Writes that leave either the old file or the whole new one, free names, and checksums."""

import contextlib
import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

from guess_solo.data.archives import open_file
from guess_solo.errors import InputError


@contextlib.contextmanager
def replacing(path: Path, is_shared: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which then takes the place of `path`.

    The next write clears what a killed one has left, unless `path` `is_shared` between commands.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}{f'.{secrets.token_hex(4)}' * is_shared}.partial")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Refuse now what would fail once the work is done."""
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder.")


def write_text(path: Path, text: str) -> None:
    with replacing(path, is_shared=True) as draft:
        # A file's name need not be valid UTF-8.
        draft.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def write_json(path: Path, values: object) -> None:
    write_text(path, json.dumps(values, indent=2) + "\n")


def free_name(stem: str, is_taken: Callable[[str], bool]) -> str:
    """`stem` itself if it is free, or else with the first free number."""
    return numbered_name(stem, is_taken) if is_taken(stem) else stem


def numbered_name(stem: str, is_taken: Callable[[str], bool], first: int = 2) -> str:
    """The first of `stem-2`, `stem-3` and so on that is free."""
    number = first
    while is_taken(f"{stem}-{number}"):
        number += 1
    return f"{stem}-{number}"


def json_checksum(values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def checksum(path: Path) -> str:
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

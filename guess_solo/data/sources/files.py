"""Image files in a folder, or listed in a table."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from guess_solo.data.decoding import SUFFIXES, find_images, read_image
from guess_solo.data.pictures import Picture
from guess_solo.data.sources.base import Source
from guess_solo.data.sources.listing import LABEL_TITLES, Listing, class_name
from guess_solo.data.sources.orbits import (
    ORBIT_TITLES,
    Member,
    classes_by_orbit,
    members_in_folders,
    members_in_listing,
)
from guess_solo.errors import InputError

UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")


class Files(Source):
    _is_thread_safe = True

    def __init__(
        self,
        paths: Sequence[str],
        labels: Sequence[str | None] = (),
        members: Sequence[Member] = (),
    ) -> None:
        self.paths, self.labels, self.members = paths, labels, members

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, index: int) -> Picture:
        return self._read(index)

    def label(self, index: int) -> str | None:
        return self.labels[index] if self.labels else None

    def orbit(self, index: int) -> str | None:
        return self.members[index].orbit if self.members else None

    def is_canonical(self, index: int) -> bool:
        return self.members[index].is_canonical

    def name(self, index: int) -> str:
        return self.paths[index]

    def checksum(self, index: int) -> int | None:
        try:
            return zlib.crc32(self._file(index).read_bytes())
        except OSError:
            return None

    def _file(self, index: int) -> Path:
        return Path(self.paths[index])

    def _read(self, index: int, draft_side: int | None = None) -> Picture:
        return read_image(self._file(index), draft_side)


def files_at(place: Path, has_orbits: bool = False) -> Files:
    """The images of a folder or a CSV, with their labels."""
    labels, members = (_in_folder if place.is_dir() else _in_listing)(place, has_orbits)
    if members:
        labels = classes_by_orbit(members, labels, place)
    files = Files(list(labels), list(labels.values()), list(members.values()))
    files._prefix = f"{place if place.is_dir() else place.parent}{os.sep}"
    return files


def list_images(place: Path) -> list[str]:
    """The absolute paths in a folder or a CSV, or that of one picture."""
    if place.is_dir():
        return [f"{place.absolute()}/{file}" for file in find_images(place)]
    return [str(place.absolute())] if _is_picture(place) else Listing(place).paths()


def names_labelled_orbits(place: Path) -> bool:
    """Whether a CSV has a column of orbits, or a folder is laid out as CLASS/ORBIT/IMAGE."""
    if place.is_dir():
        return any(file.count("/") > 1 for file in find_images(place))
    return not _is_picture(place) and Listing(place).has(ORBIT_TITLES)


def _is_picture(file: Path) -> bool:
    if not file.is_file():
        raise InputError(f"There is no folder or file {file}.")
    return file.suffix.lower() in SUFFIXES


def _in_folder(root: Path, has_orbits: bool) -> tuple[dict[str, str | None], dict[str, Member]]:
    files = find_images(root)
    paths = (f"{root}/{file}" for file in files)
    if not has_orbits:
        return dict(zip(paths, _class_names(root, files), strict=True)), {}
    # An image's own folder is its orbit, so only one above that is a class.
    folders = [file.rpartition("/")[0] for file in files]
    names = dict(zip(paths, _class_names(root, folders), strict=True))
    return names, members_in_folders(root, files)


def _in_listing(file: Path, has_orbits: bool) -> tuple[dict[str, str | None], dict[str, Member]]:
    if _is_picture(file):
        raise InputError(f"{file} is one picture. Name a folder or a CSV.")
    listing = Listing(file)
    if not has_orbits:
        return listing.labels(), {}
    return listing.labels() if listing.has(LABEL_TITLES) else {}, members_in_listing(listing)


def _class_names(root: Path, files: list[str]) -> list[str | None]:
    """Each file's top-level folder, or what Tiny ImageNet's list of labels says of it."""
    listing = root / "val_annotations.txt"
    if not listing.is_file():
        names = (class_name(file.partition("/")[0]) if "/" in file else "" for file in files)
        return [None if name.lower() in ("", *UNLABELLED_FOLDERS) else name for name in names]
    lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    labels = {row[0]: row[1] for row in map(str.split, lines) if len(row) > 1}
    try:
        return [labels[PurePosixPath(file).name] for file in files]
    except KeyError as error:
        raise InputError(f"{listing} gives no class for {error.args[0]}.") from None

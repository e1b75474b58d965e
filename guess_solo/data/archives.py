"""Reads files where they lie, be that in an archive: `photos.zip/oak/1.jpg` is a path here."""

import contextlib
import errno
import functools
import io
import os
import posixpath
import re
import stat
import tarfile
import zipfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from guess_solo.data.boxes import file_of
from guess_solo.data.finding import images_among, is_clutter
from guess_solo.errors import InputError, require_extra

SUFFIXES = (".zip", ".tar", ".parquet", ".arrow")
PACKED_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".zst", ".7z", ".rar")
MAX_MEMBER_BYTES = 2**31
KEPT_OPEN = 128


class Archive(ABC):
    path: Path
    members: dict[str, Any]

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    def images(self) -> dict[str, str | None]:
        """Each image's name, with the label in its `.cls` file if it has one, as in WebDataset."""
        return {name: self._label(name) for name in self._images}

    @functools.cached_property
    def files(self) -> list[str]:
        """The members' names, without hidden ones."""
        return [name for name in self.members if not any(map(is_clutter, name.split("/")))]

    @functools.cached_property
    def _images(self) -> list[str]:
        is_shard = any(name.endswith(".cls") for name in self.members)
        is_shard |= bool(re.search(r"[-_]0\d+\.tar$|^\d+\.tar$", self.path.name))
        return images_among(self.files, self.path, is_shard)

    def _label(self, name: str) -> str | None:
        folder, file = posixpath.split(name)
        beside = posixpath.join(folder, f"{file.partition('.')[0]}.cls")
        label = self.read(beside).decode(errors="replace") if beside in self.members else ""
        return label or None


class Zip(Archive):
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, zipfile.ZipFile(path)
        self.members = {_zip_name(e): e for e in self.file.infolist() if not e.is_dir()}

    def read(self, name: str) -> bytes:
        entry = self.members[name]
        if entry.flag_bits & 1:
            raise OSError("it is locked with a password, so unpack its archive first")
        return self.file.open(entry).read(_within_limit(entry.file_size) + 1)


class Tar(Archive):
    def __init__(self, path: Path) -> None:
        self.path, self.members, links = path, {}, {}
        with tarfile.open(path, "r:") as file:
            while entry := file.next():
                file.members.clear()  # type: ignore[attr-defined]
                name = _plain(entry.name)
                if entry.isfile():
                    self.members[name] = entry.offset_data, entry.size
                elif entry.islnk() or entry.issym():
                    folder = posixpath.dirname(name) if entry.issym() else ""
                    links[name] = _plain(posixpath.join(folder, entry.linkname))
            file.fileobj.seek(file.offset)  # tarfile takes a cut or broken header for the end.
            if file.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it breaks off")
        self.members |= {name: self.members.get(target) for name, target in links.items()}

    def read(self, name: str) -> bytes:
        if self.members[name] is None:
            raise OSError("it is a link to a file outside its archive")
        offset, size = self.members[name]
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(_within_limit(size))


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def refuse_if_packed(path: Path) -> None:
    if path.name.lower().endswith(PACKED_SUFFIXES):
        raise InputError(
            f"{path} is a compressed archive, which cannot be read in place. Unpack it first. "
            "A zip or a plain tar needs no unpacking."
        )


def open_archive(path: Path) -> Archive:
    # A zip's open file has one position, which a loader's forked workers must not share.
    is_zip, status = path.suffix.lower() == ".zip", path.stat()
    opener = _open_zip if is_zip else _open
    return opener(path, (status.st_size, status.st_mtime_ns, os.getpid() * is_zip))


def _read_index(path: Path, _version: object) -> Archive:
    try:
        if kind := {".zip": Zip, ".tar": Tar}.get(path.suffix.lower()):
            return kind(path)
    except (zipfile.BadZipFile, tarfile.TarError) as error:
        raise InputError(
            f"{path} is damaged, or is not a zip or a plain tar ({error}). "
            "If it is compressed, unpack it first."
        ) from error
    require_extra("huggingface", "pyarrow")
    from guess_solo.data.arrow import Rows

    return Rows(path)


_open, _open_zip = functools.cache(_read_index), functools.lru_cache(KEPT_OPEN)(_read_index)


def locate(path: Path) -> tuple[Path, str] | None:
    """The archive that a path leads into, and the rest of the path."""
    archive = next(filter(is_archive, (path, *path.parents)), None)
    return (archive, "/".join(path.parts[len(archive.parts) :])) if archive else None


def open_file(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except (NotADirectoryError, FileNotFoundError):  # Windows raises the second.
        if (found := locate(path)) and found[1] in (archive := open_archive(found[0])).members:
            return io.BytesIO(archive.read(found[1]))
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


class Stamp(NamedTuple):
    """What the file system says of a file. Times are in nanoseconds."""

    size: int
    modified: int
    changed: int
    inode: int


def stamp(path: Path | str) -> Stamp | None:
    """A value that changes when the file or its archive is written. None if there is no file."""
    path = file_of(os.fspath(path))
    with contextlib.suppress(OSError, ValueError):
        try:
            status = os.stat(path)  # noqa: PTH116 (A Path takes longer to make than this call.)
        except (NotADirectoryError, FileNotFoundError):
            found = locate(Path(path))
            if not found or found[1] not in open_archive(found[0]).members:
                return None
            status = found[0].stat()
        if stat.S_ISREG(status.st_mode):
            return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return None


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """An entry's name. macOS writes UTF-8 without saying so, and PowerShell uses backslashes."""
    name = entry.filename
    if not entry.flag_bits & 0x800:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return _plain(name.replace("\\", "/"))


def _plain(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _within_limit(size: int) -> int:
    if size > MAX_MEMBER_BYTES:
        raise OSError(f"it is over the limit of {MAX_MEMBER_BYTES >> 30} GiB in an archive")
    return size

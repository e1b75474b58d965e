"""A cache of what has been computed from images, in one SQLite file.

Nothing that happens to the file can cost more than time. Each value has a checksum, a damaged file
is begun again, and a temporary file takes whatever cannot be written.
"""

import contextlib
import hashlib
import json
import logging
import os
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

KEY_BYTES = 16
"""Two of ten million keys are then alike with a chance of 1 in 10^24."""
KEYS_A_QUERY = 500
WAIT_SECONDS = 60
NOT_DAMAGE = (
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY,
)  # fmt: skip
SETUP = """
    PRAGMA page_size = 16384;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, checksum INTEGER, value BLOB);
"""


class Store:
    """Bytes by kind and key. Any number of threads and processes may share the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spare: tempfile.TemporaryDirectory[str] | None = None

    def get(self, kind: str, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """The values of those `keys` that are stored."""
        wanted, found = {_row_key(kind, key): key for key in keys}, {}
        for path in filter(Path.is_file, self._files()):
            with contextlib.suppress(sqlite3.Error), _connection(path) as database:
                for row_key, checksum, value in _select(database, list(wanted)):
                    if row_key in wanted and zlib.crc32(row_key + value) == checksum:
                        found[wanted[row_key]] = value
        return found

    def put(self, kind: str, values: Mapping[bytes, bytes]) -> None:
        """Store the values at once, so that they outlive a kill."""
        pairs = [(_row_key(kind, key), value) for key, value in values.items()]
        rows = [(key, zlib.crc32(key + value), value) for key, value in pairs]
        for _ in range(3 if rows else 0):  # The file, a new one in its place, and the spare.
            try:
                with _connection(self._files()[-1]) as database:
                    database.executescript(SETUP)
                    database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                return
            except sqlite3.Error as error:
                if not self._spare and (self.path.exists() or not _is_damage(error)):
                    log.warning("Cannot write %s (%s). Features are not kept.", self.path, error)
                    self._spare = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    def is_writable(self) -> bool:
        """Whether a `put` is likely to succeed, and so to give no warning."""
        return all(os.access(p, os.W_OK) for p in (self.path.parent, self.path) if p.exists())

    def remember(self, kind: str, key: bytes, compute: Callable[[], Any]) -> Any:
        """What `compute` gives, as JSON would give it back. It is called only the first time."""
        if not (text := self.get(kind, [key]).get(key)):
            self.put(kind, {key: (text := json.dumps(compute()).encode())})
        return json.loads(text)

    def _files(self) -> list[Path]:
        return [self.path, Path(self._spare.name, self.path.name)] if self._spare else [self.path]


@contextlib.contextmanager
def _connection(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the file for one transaction only, so that a user may delete it at any time."""
    try:
        with contextlib.closing(sqlite3.connect(path, WAIT_SECONDS)) as database, database:
            yield database
    except UnicodeError as error:  # SQLite has quoted a damaged schema.
        _discard(path)
        raise sqlite3.DatabaseError("it is damaged") from error
    except sqlite3.Error as error:
        if _is_damage(error):
            _discard(path)
        raise


def _select(database: sqlite3.Connection, keys: list[bytes]) -> Iterator[tuple[bytes, int, bytes]]:
    if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        return  # Another command has only just created the file.
    columns = "CAST(key AS BLOB), checksum, CAST(ifnull(value, '') AS BLOB)"
    for start in range(0, len(keys), KEYS_A_QUERY):
        chunk = keys[start : start + KEYS_A_QUERY]
        marks = ",".join("?" * len(chunk))
        yield from database.execute(f"SELECT {columns} FROM entries WHERE key IN ({marks})", chunk)


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in NOT_DAMAGE


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
        log.warning("%s was damaged, and is begun again.", path)


def _row_key(kind: str, key: bytes) -> bytes:
    return hashlib.sha256(f"{kind}\0".encode() + key).digest()[:KEY_BYTES]

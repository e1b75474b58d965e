"""The SHA-256 digests by which images and networks are known, whatever they are called."""

import contextlib
import hashlib
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from guess_solo.data.archives import Stamp, stamp
from guess_solo.data.boxes import Box, file_and_box
from guess_solo.data.decoding import reading
from guess_solo.data.pictures import Picture
from guess_solo.errors import InputError
from guess_solo.features.store import Store
from guess_solo.messages import with_progress

SETTLED_NANOSECONDS = 2 * 10**9
"""A younger file could be written again within one tick of the file system's clock."""


def file_digests(names: Sequence[str], store: Store) -> list[tuple[bytes | None, Stamp | None]]:
    """The digest of each file or box, or None if it cannot be opened, and the file's stamp."""
    parts = [file_and_box(name) for name in names]
    files = list(dict.fromkeys(file for file, _ in parts))
    of_files = dict(zip(files, _whole_files(files, store), strict=True))
    found = []
    for file, box in parts:
        digest, stamped = of_files[file]
        found.append((digest and box_digest(digest, box), stamped))
    return found


def box_digest(of_file: bytes, box: Box | None) -> bytes:
    return hashlib.sha256(of_file + str(box).encode()).digest() if box else of_file


def _whole_files(paths: list[str], store: Store) -> list[tuple[bytes | None, Stamp | None]]:
    """A file is read only if the store does not know its path with its stamp."""
    settled, stamps = time.time_ns() - SETTLED_NANOSECONDS, [stamp(path) for path in paths]
    keys = [ascii((path, stamped)).encode() for path, stamped in zip(paths, stamps, strict=True)]
    digests, new = store.get("file", keys), {}
    unknown = [row for row, key in enumerate(keys) if stamps[row] and key not in digests]
    for row in with_progress(unknown, "Checksums", len(unknown)):
        with contextlib.suppress(InputError), reading(Path(paths[row])) as file:
            digests[keys[row]] = hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
            if (stamped := stamps[row]) and max(stamped.modified, stamped.changed) < settled:
                new[keys[row]] = digests[keys[row]]
    store.put("file", new)
    return list(zip(map(digests.get, keys), stamps, strict=True))


def picture_digest(picture: Picture) -> bytes:
    values = np.ascontiguousarray(picture)
    return hashlib.sha256(f"{values.shape}{values.dtype}".encode() + values.tobytes()).digest()


def weights_digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()

"""Keeps an output from replacing anything but an earlier one that nobody has changed since.

Each output's checksum is kept in a hidden folder beside it, so the record moves with the folder.
"""

import contextlib
import fnmatch
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from guess_solo.config.teacher import Named
from guess_solo.errors import InputError
from guess_solo.runs.files import check_writable, checksum, write_text
from guess_solo.runs.folder import LOCK_NAME, Run
from guess_solo.runs.using import config_for_use

RECORDS = ".guess-solo"
RUN_FILES = (
    "config.yaml", "images.json", "adapt.json", "code.txt", "classifier.pt", "transfer.yaml",
    "last.ckpt", "epoch-*.ckpt", "after-*.pt", "metrics.csv", "features.sqlite", LOCK_NAME,
)  # fmt: skip


def check_output(
    path: Path, run: Run | None = None, overrides: Sequence[str] = (), *inputs: object
) -> None:
    """Refuse a path before any work is done. `run`, under its `overrides`, has inputs too."""
    check_writable(path)
    real = path.resolve()
    if _is_of_a_run(real):
        raise InputError(f"{path} belongs to a run. Name another --out.")
    if not real.is_file():
        return
    named = (
        item for given in inputs for item in (given if isinstance(given, list | tuple) else [given])
    )
    places = [*named, *(_inputs_of(run, overrides) if run else ())]
    files = (Path(place).expanduser() for place in places if isinstance(place, str | os.PathLike))
    if any(file.exists() and file.samefile(real) for file in files):
        raise InputError(f"{path} is an input. Name another --out.")
    if not real.stat().st_size:
        return
    if not is_recorded(path):
        reason = "is there already, and is not known as an output of guess-solo"
    elif _record_of(path).read_bytes() != checksum(path).encode():
        reason = "has been changed since guess-solo wrote it"
    else:
        return
    raise InputError(f"{path} {reason}. Name another --out, or move the file away.")


@contextlib.contextmanager
def writing(*paths: Path) -> Iterator[None]:
    """Check the paths, and record what the block then writes to them."""
    for path in paths:
        check_output(path)
    before = list(map(_stamp, paths))
    try:
        yield
    finally:
        for path, old in zip(paths, before, strict=True):
            if _stamp(path) not in (None, old):
                write_text(_record_of(path), checksum(path))


def write_outputs(texts: Mapping[Path, str]) -> None:
    with writing(*texts):
        for path, text in texts.items():
            write_text(path, text)


def is_recorded(path: Path) -> bool:
    return _record_of(path).is_file()


def _record_of(path: Path) -> Path:
    return path.parent / RECORDS / f"{path.name}.sha256"


def _stamp(path: Path) -> tuple[int, int] | None:
    """A file's inode and time, which change when it is replaced. None if there is no file."""
    return ((status := path.stat()).st_ino, status.st_mtime_ns) if path.is_file() else None


def _is_of_a_run(path: Path) -> bool:
    is_named = any(fnmatch.fnmatch(path.name.lower(), name) for name in RUN_FILES)
    return is_named and any(
        Run(folder).block_path(0).is_dir() or (folder / "transfer.yaml").exists()
        for folder in path.parents[:4]
    )


def _inputs_of(run: Run, overrides: Sequence[str]) -> Iterator[object]:
    cfg = run.config
    yield from (cfg.backbone.checkpoint, cfg.backbone.weights, cfg.resume_from_checkpoint)
    yield from (Named.parse(network).file for network in cfg.teacher.networks)
    for data in (cfg.data, config_for_use(run.config, overrides).data):
        yield from data.train_places + data.val_places

"""Keeps an output from replacing what cannot be made again."""

import contextlib
import csv
import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from guess_solo.config.data import Data
from guess_solo.config.teacher import Named
from guess_solo.data import archives
from guess_solo.data.finding import SUFFIXES
from guess_solo.data.sources import tables
from guess_solo.errors import InputError
from guess_solo.runs.checkpoints import read_plain
from guess_solo.runs.files import check_writable
from guess_solo.runs.folder import LOCK_NAME, Run
from guess_solo.runs.using import config_for_use

RUN_FILES = (
    "config.yaml", "images.json", "adapt.json", "classifier.pt", "transfer.yaml", "last.ckpt",
    "epoch-*.ckpt", "after-*.pt", "metrics.csv", LOCK_NAME,
)  # fmt: skip
NEVER_WRITTEN = (
    *SUFFIXES, *archives.SUFFIXES, *archives.PACKED_SUFFIXES, *tables.WORKBOOK_SUFFIXES,
    *tables.OTHER_WORKBOOK_SUFFIXES, "val_annotations.txt",
)  # fmt: skip
PREDICTIONS_HEADER = ["path", "vote", "agreement", "entropy"]


def check_output(
    path: Path, run: Run | None = None, overrides: Sequence[str] = (), *inputs: object
) -> None:
    """`run`, under its `overrides`, has inputs of its own."""
    check_writable(path)
    real = path.resolve()
    if _is_of_a_run(real):
        raise InputError(f"{path} belongs to a run. Name another --out.")
    if not real.is_file():
        return
    named = (item for own in inputs for item in (own if isinstance(own, list | tuple) else [own]))
    places = [*named, *(_inputs_of(run, overrides) if run else ())]
    files = (Path(place).expanduser() for place in places if isinstance(place, str | os.PathLike))
    if any(file.exists() and file.samefile(real) for file in files):
        raise InputError(f"{path} is an input. Name another --out.")
    if real.stat().st_size and (real.name.lower().endswith(NEVER_WRITTEN) or _holds_labels(real)):
        raise InputError(f"{path} holds your images or labels. Name another --out.")


def _is_of_a_run(path: Path) -> bool:
    is_named = any(fnmatch.fnmatch(path.name.lower(), name) for name in RUN_FILES)
    return is_named and any(
        Run(folder).block_path(0).is_dir() or (folder / "transfer.yaml").exists()
        for folder in path.parents[:4]
    )


def _inputs_of(run: Run, overrides: Sequence[str]) -> Iterator[object]:
    cfg = run.read_config()
    yield from (cfg.backbone.checkpoint, cfg.backbone.weights, cfg.resume_from_checkpoint)
    yield from (Named.parse(network).file for network in cfg.teacher.networks)
    sources = [cfg.data, config_for_use(run, overrides).data]
    with contextlib.suppress(InputError):
        sources.append(Data.parse(read_plain(run.classifier_path)["data"]))
    for data in sources:
        yield from data.train_places + data.val_places


def _holds_labels(path: Path) -> bool:
    """COCO's JSON does, and any table of images but one of predictions as we wrote it."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        # Excel's "Unicode text" is UTF-16.
        start = re.sub("[\0\udcfe\udcff]", "", file.read(2**16))
        if start.lstrip().startswith(("{", "[")):
            return bool(re.search(r'"(file_name|annotations|categories)"\s*:', start))
        if not tables.csv_header(path, "\n".join(start.splitlines()[:20])):
            return False
    blocks = start.partition("\n")[0].count(",block_")
    return not is_as_written(path, PREDICTIONS_HEADER + [f"block_{k}" for k in range(blocks)])


def is_as_written(path: Path, header: Sequence[str], empty: str = "") -> bool:
    """Whether a table of ours has had no column added, and nothing filled into the `empty` one."""
    with (
        path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
        contextlib.suppress(csv.Error),
    ):
        rows = csv.DictReader(file)
        is_filled = (row.get(empty) or any(row.get(None, ())) for row in rows)
        return list(rows.fieldnames or header) == list(header) and not any(is_filled)
    return False

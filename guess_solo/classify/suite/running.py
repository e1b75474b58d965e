"""Finds the data sets, measures what the tables lack, and writes them."""

import json
import logging
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from guess_solo.classify.suite.rows import Bench, Settings
from guess_solo.classify.suite.table import ONLY_GOOD, RowResult, lines_of, tables_of
from guess_solo.config.overrides import overridden
from guess_solo.config.schema import FORMAT_VERSION
from guess_solo.config.teacher import Named
from guess_solo.data.inventory import take_inventory
from guess_solo.data.splits import named_splits
from guess_solo.errors import InputError
from guess_solo.experiments.data_sets import KNOWN, DataSet, find_data_set
from guess_solo.experiments.report.markup import to_markdown
from guess_solo.experiments.report.tables import TextTable
from guess_solo.experiments.request import Request, unknown_row
from guess_solo.runs.files import json_checksum, write_json
from guess_solo.runs.outputs import write_outputs
from guess_solo.spreadsheet import to_csv

log = logging.getLogger(__name__)

SUITE = (
    "blood", "coffee-leaves", "eurosat-8k", "grocery-128", "hands", "plankton", "road-signs",
    "tiles", "trash",
)  # fmt: skip
USUAL_ROWS = ("frozen", "adapt", ONLY_GOOD)


def reproduce_adapt(request: Request, may_run: bool, may_write: bool) -> list[TextTable]:
    """Measure the rows and write the tables. Figures are kept, so the command continues."""
    values = overridden({}, request.overrides)
    settings = Settings.parse(values)
    names = [*USUAL_ROWS]
    names += [f"{kind} {name}" for name in _students(settings) for kind in ("frozen", "student")]
    if request.slurm is not None:
        raise InputError("reproduce adapt runs on this machine.")
    for name in set(request.rows) - set(names):
        raise unknown_row(name, names)
    chosen = request.rows or (names if "students" in values else USUAL_ROWS)
    sources = [_data_set(text, request) for text in request.datasets or SUITE]
    results = [
        result
        for source in sources
        for result in _results(request, source, settings, chosen if may_run else ())
    ]
    tables = tables_of(results, [source.name for source in sources], settings)
    texts = {
        "results.csv": to_csv(lines_of(results)),
        "table.md": "\n".join(map(to_markdown, tables)),
    }
    if may_write:
        write_outputs({request.out / name: text for name, text in texts.items()})
    return tables


def _students(settings: Settings) -> dict[str, str]:
    return {Named.parse(student).name: student for student in settings.students}


def _data_set(text: str, request: Request) -> DataSet:
    """A known data set, a path, or a folder or .tar.xz in `--data-root`, which is unpacked."""
    if text.partition("=")[0] in KNOWN or Path(text).expanduser().exists():
        return find_data_set(text, request.data_root)
    folder, packed = request.data_root / text, request.data_root / f"{text}.tar.xz"
    if not folder.exists() and not packed.exists():
        raise InputError(
            f"There is no {folder} or {packed}. Name the folder of the data sets as --data-root, "
            "or your own as --datasets."
        )
    if not folder.exists() and not (folder := request.runs / "unpacked" / text).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as spare:
            _unpack(packed, draft := Path(spare, text).resolve())
            (draft / text if (draft / text).is_dir() else draft).rename(folder)
    return find_data_set(str(folder), request.data_root)


def _unpack(packed: Path, folder: Path) -> None:
    """Write a tar's contents as plain files. tarfile's own safe way needs Python 3.11.4."""
    with tarfile.open(packed) as archive:
        for member in archive:
            if not (path := (folder / member.name).resolve()).is_relative_to(folder):
                raise InputError(f"{packed} holds {member.name}, which lies outside it.")
            if file := archive.extractfile(member):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.read())


def _results(
    request: Request, source: DataSet, settings: Settings, chosen: Sequence[str]
) -> Iterator[RowResult]:
    data, first = source.data, request.seeds[0]
    splits = () if data.is_published else filter(None, named_splits(data))
    images = _digest(FORMAT_VERSION, data.model_dump(), *map(take_inventory, splits))
    origin = _digest(images, settings.backbone, settings.students)
    bench = Bench(data, settings, request.runs / f"{source.name}-adapt-{origin}", first)

    # A row's name, its seed, what else it depends on, and how to measure it.
    rows: list[tuple[str, int | None, object, Callable[[], dict[str, Any]]]] = [
        ("frozen", None, settings.sizes, partial(bench.frozen, settings.backbone)),
        ("adapt", None, None, partial(bench.adapted, first)),
    ]
    if good := settings.good.get(source.name):
        if good not in bench.classes.names:
            raise InputError(f"{source.name} has no class {good}. Correct good.{source.name}.")
        rows.append((ONLY_GOOD, None, (good, settings.sizes), partial(bench.only_good, good)))
    for name, student in _students(settings).items():
        rows.append((f"frozen {name}", None, settings.sizes, partial(bench.frozen, student)))
        for seed in request.seeds:
            measure = partial(bench.adapted, seed, student)
            rows.append((f"student {name}", seed, settings.minutes, measure))

    for name, row_seed, more, work in rows:
        key = _digest(origin, name, row_seed, more, settings.precision)
        if not (path := request.out / "rows" / f"{key}.json").exists() and name in chosen:
            log.info("%s: %s", source.name, name)
            write_json(path, work())
        if path.exists():
            yield RowResult(source.name, name, row_seed, json.loads(path.read_bytes()))


def _digest(*values: object) -> str:
    return json_checksum(values)[:12]

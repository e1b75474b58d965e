"""Runs what the table lacks, and writes it."""

import hashlib
import json
import logging
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from guess_solo.adaptation.options import JOINED_STUDENT
from guess_solo.config.overrides import overridden
from guess_solo.config.schema import FORMAT_VERSION
from guess_solo.config.teacher import Named
from guess_solo.data.inventory import take_inventory
from guess_solo.data.splits import named_splits
from guess_solo.errors import InputError, suggest
from guess_solo.experiments.adapt.draws import DRAWS, LABELS
from guess_solo.experiments.adapt.rows import Bench, Settings
from guess_solo.experiments.data_sets import DataSet, find_data_set
from guess_solo.experiments.report.markup import to_markdown
from guess_solo.experiments.report.tables import with_spread
from guess_solo.experiments.request import Request
from guess_solo.runs.files import write_json
from guess_solo.runs.folder import Run
from guess_solo.runs.outputs import write_outputs
from guess_solo.spreadsheet import to_csv

log = logging.getLogger(__name__)

HEADER = ["Row", "Size", *LABELS, "Images a second", "Minutes promised", "Minutes taken"]


class Row(NamedTuple):
    frozen: str | None = None
    student: str | None = None
    joined: bool = False


@dataclass
class Table:
    title: str
    rows: list[list[str]]
    notes: list[str]

    def grid(self) -> list[list[str]]:
        return [HEADER, *self.rows]


def rows_of(settings: Settings) -> dict[str, Row]:
    """The default run's student is what `--student resnet18` trains, so one run gives both."""
    rows = {
        "frozen": Row(frozen=settings.backbone),
        "adapt": Row(joined=True),
        f"frozen {JOINED_STUDENT}": Row(frozen=JOINED_STUDENT),
        f"student {JOINED_STUDENT}": Row(),
    }
    for student in settings.students:
        name = Named.parse(student).name
        rows |= {f"frozen {name}": Row(frozen=student), f"student {name}": Row(student=student)}
    return rows


def reproduce_adapt(request: Request, may_run: bool) -> list[Table]:
    """Each row's figures are kept as they come, so the same command continues."""
    settings = Settings.parse(overridden({}, request.overrides))
    rows, tables = rows_of(settings), []
    if request.slurm is not None or not request.datasets:
        raise InputError(
            "reproduce adapt runs on this machine, on the images that --datasets names."
        )
    for name in set(request.rows) - set(rows):
        raise InputError(f"There is no row {name}.{suggest(name, rows)} Rows: {', '.join(rows)}.")
    lines: list[list[object]] = [["dataset", "row", "seed", "labels", "draw", "top1"]]
    for source in [find_data_set(text, request.data_root) for text in request.datasets]:
        results: dict[str, list[dict[str, Any]]] = {name: [] for name in rows}
        for name, seed, result in _results(request, source, settings, may_run):
            results[name].append(result)
            for count, values in result["top1"].items():
                lines += [[source.name, name, seed, count, *draw] for draw in enumerate(values)]
        tables.append(_table(source.name, results, settings, request))
    texts = {"results.csv": to_csv(lines), "table.md": "\n".join(map(to_markdown, tables))}
    write_outputs({request.out / name: text for name, text in texts.items()})
    return tables


def _results(
    request: Request, source: DataSet, settings: Settings, may_run: bool
) -> Iterator[tuple[str, int | str, dict[str, Any]]]:
    bench, data = Bench(source.data, settings), source.data
    splits = () if data.is_published else filter(None, named_splits(data))
    images = _digest(FORMAT_VERSION, data.model_dump(), *map(take_inventory, splits))
    for name, row in rows_of(settings).items():
        for seed in request.seeds[:1] if row.frozen else request.seeds:
            training = _digest(images, seed, row.student, settings.backbone, settings.minutes)
            origin = (images, settings.sizes) if row.frozen else training
            path = request.out / "rows" / f"{_digest(origin, row, settings.precision)}.json"
            if may_run and not path.exists() and name in (request.rows or [name]):
                log.info("%s: %s", source.name, name)
                run = Run(request.runs / f"{source.name}-adapt-{training}")
                if row.frozen:
                    write_json(path, bench.frozen(row.frozen))
                else:
                    write_json(path, bench.adapted(run, seed, row.student, row.joined))
            if path.exists():
                yield name, "" if row.frozen else seed, json.loads(path.read_bytes())


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]


def _table(
    title: str, results: dict[str, list[dict[str, Any]]], settings: Settings, request: Request
) -> Table:
    def cells(each: list[dict[str, Any]]) -> Iterator[str]:
        yield str(each[0]["size"])
        for count in LABELS:
            yield with_spread(
                [value for result in each for value in result["top1"][count]], digits=1
            )
        yield f"{statistics.mean(result['images_a_second'] for result in each):.0f}"
        for key in ("promised", "taken"):
            seconds = [result[key] for result in each if key in result]
            yield f"{statistics.mean(seconds) / 60:.1f}" if seconds else ""

    blank = ["not run", *[""] * (len(HEADER) - 2)]
    hardware = {result["hardware"] for each in results.values() for result in each}
    notes = [
        f"Top-1 on the test split, by the most labels a class: mean ± standard deviation over "
        f"{DRAWS} draws and the seeds {', '.join(map(str, request.seeds))}.",
        f"frozen is {Named.parse(settings.backbone).name}. A frozen network's size and regression "
        "are chosen on held-out series of the training images.",
        f"Hardware: {'; '.join(sorted(hardware))}. Features in precision {settings.precision}.",
    ]
    rows = [[name, *(cells(each) if each else blank)] for name, each in results.items()]
    return Table(title, rows, notes)

"""What each stage is given: its time, its settings, and a CSV to keep its rows in."""

import csv
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from guess_solo import spreadsheet
from guess_solo.errors import InputError
from guess_solo.runs.files import write_text

ROOT = Path(__file__).parents[2]
REHEARSAL = (
    "accelerator=cpu", "precision=32-true", "backbone.name=narrow", "backbone.kwargs.width=8",
    "method_kwargs.proj_hidden_dim=32", "method_kwargs.proj_output_dim=32",
    "optimizer.batch_size=16", "data.epoch_size=64", "data.num_workers=0", "max_epochs=4",
    "evaluation.probe_epochs=1",
)  # fmt: skip


class OutOfTime(Exception):
    """The stage has kept what it did, and the same command goes on from there."""


@dataclass
class CsvFile:
    """A CSV that is written at each row. A stage leaves out the rows that it already holds."""

    path: Path
    has_new_failure: bool = False

    def rows(self) -> list[dict[str, str]]:
        if not self.path.exists():
            return []
        with self.path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def has(self, key: Mapping[str, object]) -> bool:
        """Whether a row with these cells is there, and is not that of a failure."""
        return any(_matches(row, key) and not row["failure"] for row in self.rows())

    def put(self, key: Mapping[str, object], **figures: object) -> None:
        """Add a row, in place of any earlier one with that key."""
        self.has_new_failure |= bool(figures.get("failure"))
        rows: list[Mapping[str, object]] = [row for row in self.rows() if not _matches(row, key)]
        rows.append({**key, **figures, "torch": torch.__version__})
        columns = list(dict.fromkeys([*(name for row in rows for name in row), "failure"]))
        cells = [[row.get(name, "") for name in columns] for row in rows]
        write_text(self.path, spreadsheet.to_csv([columns, *cells]))


def _matches(row: Mapping[str, str], key: Mapping[str, object]) -> bool:
    return all(spreadsheet.unguard(row[name]) == str(value) for name, value in key.items())


@dataclass(frozen=True)
class Call:
    """One call of a stage."""

    out: Path
    deadline: float
    """The `time.time()` after which no row and no epoch is begun."""
    dataset: str
    seed: int
    overrides: Sequence[str]
    is_rehearsal: bool
    rows: str = ""

    def chosen(self, labels: Sequence[str]) -> list[str]:
        """Those that contain one of the texts in `rows`, which commas separate."""
        found = [label for label in labels if any(t in label for t in self.rows.split(","))]
        if not found:
            raise InputError(f"No row contains {self.rows}. The rows are: {'; '.join(labels)}.")
        return found

    @property
    def keys(self) -> list[str]:
        """The overrides for every config."""
        return [*(REHEARSAL if self.is_rehearsal else ()), *self.overrides]

    @property
    def changes(self) -> str:
        """What sets these rows apart from those of the plain command."""
        return " ".join(self.overrides)

    def table(self, name: str) -> CsvFile:
        hardware = "rehearsal" if self.is_rehearsal else _device_name()
        return CsvFile(self.out / f"{name}-{slug(hardware)}.csv")

    def log_path(self, name: str) -> Path:
        (self.out / "logs").mkdir(parents=True, exist_ok=True)
        return self.out / "logs" / f"{slug(name)}.log"

    def check_time(self) -> None:
        if time.time() > self.deadline:
            raise OutOfTime


def _device_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "mps"


def slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9.+]+", text.lower()))


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]

"""Reads the CSV logs of a block."""

import csv
from pathlib import Path


def read_curve(block: Path, metric: str, clock: str = "epoch") -> dict[int, float]:
    """A metric by epoch, counted from 1. Where a resumed block repeats one, the later counts."""
    curve: dict[int, float] = {}
    logs = block.glob("logs/version_*/metrics.csv")
    for path in sorted(logs, key=lambda path: int(path.parent.name.removeprefix("version_"))):
        whole_lines = path.read_text(encoding="utf-8").split("\n")[:-1]  # A kill may cut the last.
        rows = (row for row in csv.DictReader(whole_lines) if row.get(metric))
        curve |= {int(row[clock]) + 1: float(row[metric]) for row in rows}
    return dict(sorted(curve.items()))

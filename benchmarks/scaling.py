"""`python -m benchmarks.scaling CSV`: the table and plot of `guess-solo reproduce scaling`.

CSV has the columns of that command's results.csv, and may join the rows of several machines.
The tables are printed, and the plot goes beside CSV, as an SVG of the same name.
"""

import argparse
import csv
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, median, stdev

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from guess_solo.experiments.report.differences import paired_difference
from guess_solo.experiments.report.markup import markdown_grid
from guess_solo.experiments.report.tables import with_spread
from guess_solo.reports.pages import chart_style, line_style

METRICS = {"linear": "Linear", "knn": "kNN"}


@dataclass
class Point:
    """One method at one length of training. Its figures have an entry for each seed."""

    epochs: int
    tflop: float
    top_1: dict[str, dict[int, float]] = field(default_factory=dict)
    minutes: list[float] = field(default_factory=list)


def read_lines(path: Path) -> dict[str, list[Point]]:
    """Each method's points, shortest first."""
    lines: dict[str, dict[int, Point]] = {}
    for row in csv.DictReader(path.read_text("utf-8").splitlines()):
        new = Point(int(row["epochs"]), float(row["train_tflop"]))
        point = lines.setdefault(row["method"], {}).setdefault(new.epochs, new)
        point.top_1.setdefault(row["metric"], {})[int(row["seed"])] = float(row["value"])
        if row["metric"] == "linear":
            point.minutes.append(float(row["train_minutes"]))
    return {method: [own[epochs] for epochs in sorted(own)] for method, own in lines.items()}


def table(lines: dict[str, list[Point]]) -> str:
    rows = [["Method", "Epochs", "Seeds", *METRICS.values(), "TFLOP", "Minutes"]]
    points = [(method, point) for method, own in lines.items() for point in own]
    for method, point in sorted(points, key=lambda pair: pair[1].epochs):
        scores = [with_spread([*point.top_1[metric].values()]) for metric in METRICS]
        cost = f"{point.tflop:,.0f}", f"{median(point.minutes):.1f}"
        rows.append([method, str(point.epochs), str(len(point.minutes)), *scores, *cost])
    return markdown_grid(rows)


def differences(lines: dict[str, list[Point]]) -> str:
    """GUESS less Barlow Twins, seed by seed."""
    rows = [["Epochs", *METRICS.values()]]
    for ours, theirs in zip(lines["GUESS"], lines["B-Twins"], strict=True):
        gaps = (paired_difference(ours.top_1[metric], theirs.top_1[metric]) for metric in METRICS)
        rows.append([str(ours.epochs), *map(str, gaps)])
    return markdown_grid(rows)


def plot(lines: dict[str, list[Point]]) -> Figure:
    """A row of panels for each metric, against epochs and against cost."""
    figure = Figure(figsize=(8, 6), layout="constrained")
    grid = figure.subplots(len(METRICS), 2, sharex="col", sharey="row")
    for (metric, name), (by_epochs, by_cost) in zip(METRICS.items(), grid, strict=True):
        by_epochs.set_ylabel(f"{name} top-1 (%)")
        for index, (method, points) in enumerate(lines.items()):
            seeds = [[*point.top_1[metric].values()] for point in points]
            y = [mean(own) for own in seeds]
            spreads = [stdev(own) if len(own) > 1 else float("nan") for own in seeds]
            style = line_style(index) | {"markersize": 4, "capsize": 3, "label": method}
            by_epochs.errorbar([point.epochs for point in points], y, spreads, **style)
            by_cost.errorbar([point.tflop for point in points], y, spreads, **style)
    for axes, label in zip(grid[-1], ("Epochs", "Training TFLOP"), strict=True):
        axes.set(xlabel=label, xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False)
    grid[-1, 0].set_xticks(sorted({point.epochs for own in lines.values() for point in own}))
    grid[-1, 1].xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    legend = grid[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=len(lines), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling")
    parser.add_argument("csv", type=Path)
    path = parser.parse_args().csv
    lines = read_lines(path)
    print(table(lines), differences(lines), sep="\n\n")
    with chart_style():
        plot(lines).savefig(path.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()

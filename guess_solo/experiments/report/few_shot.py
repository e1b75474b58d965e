"""The figures of Tacchetti, Voinea and Evangelopoulos' poster, from our measurements."""

import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import Column
from guess_solo.features.neighbours import unit
from guess_solo.reports.charts import gallery
from guess_solo.reports.pages import Chart, add_legend, line_style, new_axes
from guess_solo.reports.scatter import tsne

Rows = dict[str, list[Result]]
"""Each measured row's results, one a seed."""


def draw_few_shot(column: Column, figures: Sequence[str]) -> list[Chart]:
    rows = {label: cell.results for label, cell in column.cells.items() if cell.results}
    charts = [chart for name in figures if rows for chart in FIGURES[name](rows)]
    return [Chart(f"{column.name}: {chart.title}", chart.figure, chart.note) for chart in charts]


def _counts(rows: Rows) -> list[int]:
    first, *_ = next(iter(rows.values()))
    return sorted(set(first.entry.jobs[0].cfg.evaluation.shots))


def _accuracy(results: list[Result], metric: str) -> tuple[float, float]:
    values = [value for result in results for value in result.values[metric]]
    return statistics.mean(values), statistics.stdev(values)


def _labels(rows: Rows) -> Iterator[Chart]:
    figure, axes = new_axes("Labels a class", "Top-1 of a linear SVM (%)")
    handles, counts = [], _counts(rows)
    for index, results in enumerate(rows.values()):
        means, spreads = zip(*(_accuracy(results, f"svm_{n}") for n in counts), strict=True)
        handles.append(axes.errorbar(counts, means, spreads, **line_style(index))[0])
    axes.set_xticks(counts)
    add_legend(axes, handles, list(rows))
    yield Chart("accuracy against labels a class", figure)


def _one_shot(rows: Rows) -> Iterator[Chart]:
    fewest = _counts(rows)[0]
    figure, axes = new_axes("Top-1 of the nearest neighbour (%)", "", 0.9 + 0.25 * len(rows))
    means, spreads = zip(*(_accuracy(r, f"nearest_{fewest}") for r in rows.values()), strict=True)
    axes.barh(range(len(rows)), means, xerr=spreads, tick_label=list(rows))
    axes.invert_yaxis()
    yield Chart(f"{fewest}-shot accuracy", figure)


def _map(rows: Rows) -> Iterator[Chart]:
    counts = _counts(rows)
    means = np.array([[_accuracy(r, f"svm_{n}")[0] for n in counts] for r in rows.values()])
    figure, axes = new_axes("Labels a class", "")
    shown = axes.imshow(means, origin="lower", aspect="auto", cmap="YlGn", alpha=0.7)
    for (y, x), mean in np.ndenumerate(means):
        axes.text(x, y, f"{mean:.1f}", ha="center", va="center")
    axes.set_xticks(range(len(counts)), map(str, counts))
    axes.set_yticks(range(len(rows)), list(rows))
    figure.colorbar(shown, label="Top-1 of a linear SVM (%)")
    yield Chart("labels against orbits", figure)


def _panels(rows: Rows) -> tuple[Figure, list[tuple[Axes, dict[str, torch.Tensor]]]]:
    """A panel for each row, and its first seed's sample with the features as they are scored."""
    lines = math.ceil(len(rows) / 3)
    figure, panels = Figure(figsize=(6.4, 0.3 + 1.7 * lines), layout="constrained"), []
    for place, (label, (result, *_)) in enumerate(rows.items(), start=1):
        axes = figure.add_subplot(lines, 3, place, yticks=[])
        axes.set_title(label, fontsize="medium")
        features = result.sample["features"]
        panels.append((axes, result.sample | {"features": unit(features)}))
    return figure, panels


def _distances(rows: Rows) -> Iterator[Chart]:
    figure, panels = _panels(rows)
    for axes, sample in panels:
        first, second = torch.combinations(sample["orbits"]).T
        distances = torch.pdist(sample["features"])
        for name, chosen in {"within": first == second, "between": first != second}.items():
            if chosen.any():
                axes.hist(
                    distances[chosen].numpy(), 40, range=(0, 2), density=True, alpha=0.6, label=name
                )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    note = "Of centred features of unit length, on held-out orbits."
    yield Chart("distances within and between orbits", figure, note)


def _tsne(rows: Rows) -> Iterator[Chart]:
    figure, panels = _panels(rows)
    for axes, sample in panels:
        colours = [f"C{rank}" for rank in sample["labels"].unique(return_inverse=True)[1].tolist()]
        x, y = tsne(sample["features"].numpy())
        axes.scatter(x, y, 5, colours, rasterized=True)
        axes.set(xticks=[], frame_on=False)
    yield Chart("t-SNE", figure, "Members of held-out orbits, coloured by class.")


def _rectified(rows: Rows) -> Iterator[Chart]:
    samples = {label: r.sample for label, (r, *_) in rows.items() if "output" in r.sample}
    for first in list(samples.values())[:1]:
        pictures = {"Input": first["input"], "Canonical": first["canonical"]}
        pictures |= {label: sample["output"] for label, sample in samples.items()}
        figure = gallery({name: row.numpy() for name, row in pictures.items()})
        yield Chart("inputs and their rectified outputs", figure, "Of held-out orbits.")


FIGURES = {
    "labels": _labels,
    "one_shot": _one_shot,
    "map": _map,
    "distances": _distances,
    "tsne": _tsne,
    "rectified": _rectified,
}

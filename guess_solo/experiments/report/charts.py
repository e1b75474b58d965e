"""The report's charts."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullFormatter

from guess_solo.detection.config import PICTURE_NOTE
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.report.few_shot import draw_few_shot
from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import Column, ScoreTable
from guess_solo.reports.pages import Chart, add_legend, chart_style, line_style, new_axes
from guess_solo.runs.folder import read_curve

CURVES = {"val_acc1": "Online probe, top-1 (%)", "train_ssl_loss_epoch": "Loss / its largest size"}


@dataclass(frozen=True)
class Point:
    label: str
    result: Result
    mean: float
    spread: float
    place: int
    """The row's place in its table, which gives it one style in all charts."""


Lines = dict[int, list[Point]]
"""Each line's points, by the index of its style."""


def draw(table: ScoreTable) -> list[Chart]:
    """For each setting, the charts that its results allow."""
    charts: list[Chart] = []
    with chart_style():
        for _, columns in itertools.groupby(table.columns, lambda column: column.setting):
            first, *others = columns
            if isinstance(first.setting.target, Benchmark):
                charts += _predictions(first)
            elif table.figures:
                charts += draw_few_shot(first, table.figures)
            elif families := _families(table, first):
                charts += [_comparison(table, column) for column in (first, *others)]
                charts += [*_ensembles_and_cost(first, families), *_curves(first, families)]
            charts += [chart for c in (first, *others) for chart in _differences(table, c)]
            charts += [chart for c in (first, *others) for chart in _sensitivity(table, c)]
        charts += _budgets(table)
    return charts


def _predictions(column: Column) -> Iterator[Chart]:
    for label, cell in column.cells.items():
        for result in cell.results[:1]:
            figure = Figure(figsize=(9, 3))
            axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
            axes.imshow(result.sample["predictions"].numpy())
            yield Chart(f"{column.title}: sample predictions of {label}", figure, PICTURE_NOTE)


def _families(table: ScoreTable, column: Column) -> list[list[Point]]:
    """The measured rows, grouped by the run whose blocks they share, smallest ensemble first."""
    families: dict[Path, list[Point]] = {}
    for label in column.cells:
        if point := _point(table, column, label):
            families.setdefault(point.result.entry.jobs[0].folder, []).append(point)
    return [sorted(points, key=_blocks) for points in families.values()]


def _point(table: ScoreTable, column: Column, label: str) -> Point | None:
    cell = column.cells[label]
    if cell.mean is None:
        return None
    place = list(table.labels).index(label)
    return Point(table.labels[label], cell.results[0], cell.mean, cell.spread or 0, place)


def _blocks(point: Point) -> int:
    return len(point.result.entry.jobs)


def _row_axes(x_label: str, labels: list[str]) -> tuple[Figure, Axes]:
    """A figure whose rows run from top to bottom, at 0, 1, 2 and so on."""
    figure, axes = new_axes(x_label, "", height=max(2, 0.9 + 0.2 * len(labels)))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure, axes


def _comparison(table: ScoreTable, column: Column) -> Chart:
    cells, places = column.cells.values(), np.arange(len(column.cells))
    figure, axes = _row_axes("Top-1 (%)", list(table.labels.values()))
    means, spreads, figures = np.array([(c.mean, c.spread, c.published) for c in cells], float).T
    series = {"measured": axes.errorbar(means, places, xerr=spreads, fmt="o", capsize=3)}
    if column.has_published:
        series["paper"] = axes.errorbar(figures, places, fmt="D", color="grey", fillstyle="none")
        add_legend(axes, list(series.values()), list(series))
    axes.grid(alpha=0.3)
    return Chart(f"{column.title}: accuracy", figure)


def _differences(table: ScoreTable, column: Column) -> Iterator[Chart]:
    gaps = {name: gap for row, name in table.labels.items() if (gap := column.difference(row))}
    if gaps:
        figure, axes = _row_axes(f"Points above {column.versus}", list(gaps))
        means, margins = np.array(list(gaps.values()), float).T
        axes.errorbar(means, range(len(gaps)), xerr=margins, fmt="o", capsize=3)
        axes.axvline(0, color="grey")
        note = "With 95% intervals, where there are several seeds."
        yield Chart(f"{column.title}: difference from {column.versus}", figure, note)


def _sensitivity(table: ScoreTable, column: Column) -> Iterator[Chart]:
    """The chart against the part's key, with a line a method. A row without it is a level."""
    points = [point for label in column.cells if (point := _point(table, column, label))]
    if not points or not (key := points[0].result.entry.part.against):
        return
    placed = sorted((p for p in points if p.result.entry.position is not None), key=_position)
    if len(placed) < 2:
        return
    methods: dict[str, list[Point]] = {}
    for point in placed:
        method = point.result.entry.jobs[0].cfg.method
        methods.setdefault(method, []).append(replace(point, label=method))
    levels = [point for point in points if point.result.entry.position is None]
    is_wide = 0 < 10 * _position(placed[0]) <= _position(placed[-1])
    draw_lines = _on_log_scale if is_wide else _lines
    figure, axes = draw_lines(dict(enumerate(methods.values())), key, _position, levels)
    _name_the_metric(axes, column)
    yield Chart(f"{column.title}: accuracy against {key}", figure)


def _position(point: Point) -> float:
    return point.result.entry.position or 0


def _ensembles_and_cost(column: Column, families: list[list[Point]]) -> Iterator[Chart]:
    ensembles = {points[0].place: points for points in families if _blocks(points[-1]) > 1}
    trained = {points[0].place: points for points in families if points[0].result.tflop}
    if ensembles:
        figure, axes = _lines(ensembles, "Blocks", _blocks)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        yield Chart(f"{column.title}: accuracy against ensemble size", figure)
    if trained:
        yield Chart(f"{column.title}: accuracy against cost", _against_cost(trained))


def _budgets(table: ScoreTable) -> Iterator[Chart]:
    """Where a table has several lengths of training, a line for each row through them."""
    alike: dict[tuple[object, ...], list[Column]] = {}
    for column in table.columns:
        alike.setdefault((*column.setting[:2], column.metric), []).append(column)
    for columns in alike.values():
        lines = {}
        for index, label in enumerate(table.labels):
            points = [_point(table, column, label) for column in columns]
            if trained := [point for point in points if point and point.result.tflop]:
                lines[index] = sorted(trained, key=lambda point: point.result.tflop)
        if any(len(points) > 1 for points in lines.values()):
            yield from _by_length(columns[0], lines)


def _by_length(column: Column, lines: Lines) -> Iterator[Chart]:
    data = dict.fromkeys([column.setting.pretrain.name, column.setting.target.name])
    title = f"{' to '.join(data)} {column.metric_name}"
    figures = {
        "the budget": _against_cost(lines),
        "epochs": _on_log_scale(lines, "Epochs", _epochs)[0],
    }
    for name, figure in figures.items():
        _name_the_metric(figure.axes[0], column)
        yield Chart(f"{title}: accuracy against {name}", figure)


def _name_the_metric(axes: Axes, column: Column) -> None:
    if isinstance(column.setting.target, Benchmark):  # Every other score is a top-1.
        axes.set_ylabel(f"{column.metric_name} (%)")


def _against_cost(lines: Lines) -> Figure:
    return _on_log_scale(lines, "Training TFLOP", lambda point: point.result.tflop)[0]


def _epochs(point: Point) -> int:
    return point.result.entry.jobs[0].cfg.max_epochs


def _on_log_scale(
    lines: Lines, x_label: str, x: Callable[[Point], float], levels: Sequence[Point] = ()
) -> tuple[Figure, Axes]:
    figure, axes = _lines(lines, x_label, x, levels)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(_log_ticks(high / low))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    return figure, axes


def _log_ticks(ratio: float) -> Locator:
    """A few round numbers, for an axis whose ends are in this ratio."""
    if ratio < 6:
        return MaxNLocator(4, steps=[1, 2, 5, 10])
    if ratio < 30:
        return LogLocator(subs=(1, 2, 5))
    return LogLocator(subs=(1, 3)) if ratio < 200 else LogLocator(numticks=5)


def _lines(
    lines: Lines, x_label: str, x: Callable[[Point], float], levels: Sequence[Point] = ()
) -> tuple[Figure, Axes]:
    figure, axes = new_axes(x_label, "Top-1 (%)")
    handles = []
    for index, points in lines.items():
        y, spreads = [point.mean for point in points], [point.spread for point in points]
        handles.append(axes.errorbar(list(map(x, points)), y, spreads, **line_style(index))[0])
    for index, level in enumerate(levels, start=len(lines)):
        handles.append(axes.axhline(level.mean, color=line_style(index)["color"], linestyle="--"))
    names = [*map(_name_of, lines.values()), *(level.label for level in levels)]
    add_legend(axes, handles, names)
    return figure, axes


def _name_of(line: list[Point]) -> str:
    first, last = line[0].label, line[-1].label
    return first if first == last else f"{first} to {last}"


def _curves(column: Column, families: list[list[Point]]) -> Iterator[Chart]:
    for metric, y_label in CURVES.items():
        figure, axes = new_axes("Epoch", y_label)
        handles, labels = [], []
        for point, *_ in families:
            if curve := read_curve(point.result.entry.jobs[0].folder, metric):
                values = np.array(list(curve.values()))
                if "loss" in metric:  # The methods' losses have unlike scales.
                    values /= abs(values).max() or 1
                every = max(1, len(curve) // 10)
                handles += axes.plot(
                    list(curve), values, markevery=every, **line_style(point.place)
                )
                labels.append(point.label)
        if handles:
            add_legend(axes, handles, labels)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            name = "loss" if "loss" in metric else "online probe"
            yield Chart(
                f"{column.name.rstrip(',')}: learning curve of the first block, {name}", figure
            )

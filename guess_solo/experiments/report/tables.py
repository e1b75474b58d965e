"""Arranges results as tables, whatever format they are then written in."""

import csv
import functools
import itertools
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from guess_solo.config.schedule import PAPER_EPOCHS
from guess_solo.detection.config import METRIC_NAMES as AP_NAMES
from guess_solo.evaluation.few_shot import RESAMPLES
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.grids import at_edges, cells_of, describe
from guess_solo.experiments.plan import Plan, PlanEntry, Setting
from guess_solo.experiments.report.differences import Difference, paired_difference
from guess_solo.experiments.report.results import Result, chosen_results
from guess_solo.experiments.spec import HERE, Metric, Part

METRIC_NAMES = {"linear": "linear", "knn": "kNN", "svm": "SVM", "nearest": "NN"} | AP_NAMES
NOT_RUN, FAILED, DIVERGED, NOT_APPLICABLE = "not run", "failed", "diverged", "n/a"
AP_NOTE = (
    "AP is the average precision in percent of a C4 detector that is fine-tuned from one block, "
    "which the cost leaves out. AP and AP50 follow VOC2007's 11-point rule, and mask AP50 COCO's."
)
COST_NOTE = (
    "Training cost covers all of a row's blocks and their autoencoders, for one seed. "
    "TFLOP counts the networks' convolutions and matrix products."
)
DIFFERENCE_NOTE = "A difference is taken seed by seed."
INTERVAL_NOTE = (
    " In brackets is its 95% interval from Student's t, which covers the chance in training and "
    "not in the choice of the scored images."
)
SWEEP_NOTE = (
    "Cells is the number of settings that a row was given. The best by the metric {} was chosen "
    "with one seed, on a tenth of the training images."
)
SWEEP_ADVICE = "The folder sweep has the scores of all cells."
REPAIR_MARK = "†"
REPAIR_NOTE = (
    f"{REPAIR_MARK} Measured with our repair of Eq. 2, which as printed asks for no invariance: "
    "the diagonal comes from both views, and the autoencoder is frozen."
)


def with_spread(values: Sequence[float]) -> str:
    """The mean, and of several values the standard deviation."""
    spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{spread}"


@dataclass(frozen=True)
class Cell:
    results: list[Result]
    """A result for each seed that has finished."""
    values: list[float]
    published: float | None
    blank: str
    """What stands in place of a figure."""

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def text(self, seeds: int) -> str:
        if not self.values:
            return self.blank
        short = f" ({len(self.results)} of {seeds} seeds)" if len(self.results) < seeds else ""
        return with_spread(self.values) + short


@dataclass(frozen=True)
class Column:
    setting: Setting
    name: str
    """What the header calls the setting."""
    metric: Metric
    cells: dict[str, Cell]
    versus: str | None = None
    baseline: Cell | None = None
    """The cell of the row `versus`, which need not be among those shown."""

    def difference(self, label: str) -> Difference | None:
        """A row's score less that of the row `versus`."""
        if self.baseline is None or label == self.versus:
            return None
        return paired_difference(self._by_seed(self.cells[label]), self._by_seed(self.baseline))

    def _by_seed(self, cell: Cell) -> dict[int, float]:
        return {r.entry.seed: statistics.mean(r.values[self.metric]) for r in cell.results}

    @property
    def metric_name(self) -> str:
        kind, _, shots = self.metric.rpartition("_")
        if shots.isdecimal():
            return f"{shots}-shot {METRIC_NAMES[kind]}"
        return METRIC_NAMES[self.metric]

    @property
    def title(self) -> str:
        return f"{self.name} {self.metric_name}"

    @property
    def has_published(self) -> bool:
        return any(cell.published is not None for cell in self.cells.values())

    @property
    def has_differences(self) -> bool:
        return any(self.difference(label) for label in self.cells)

    def best_rows(self) -> list[str]:
        """The rows with the highest measured score, as far as it is printed."""
        means = {row: round(c.mean, 2) for row, c in self.cells.items() if c.mean is not None}
        return [row for row, mean in means.items() if mean == max(means.values())]


class TextColumn(NamedTuple):
    """A column as it is printed."""

    kind: Literal["score", "difference", "published", "cost"]
    title: str
    texts: list[str]
    source: Column
    """The scores that it shows or stands beside."""


class TextTable(NamedTuple):
    """Any table, as the terminal and Markdown show it."""

    title: str
    grid: list[list[str]]
    """The header and the rows."""
    notes: list[str]


@dataclass(frozen=True)
class ScoreTable:
    title: str
    labels: dict[str, str]
    """Each row's label, and the same with any footnote mark."""
    columns: list[Column]
    seeds: int
    notes: list[str]
    """What a reader needs to understand the figures."""
    figures: Sequence[str] = ()
    tried: list[int] = field(default_factory=list)
    """How many cells each row was given, if any has a grid."""
    advice: list[str] = field(default_factory=list)
    """What is only for the person who runs the experiment."""

    def as_text(self) -> TextTable:
        return TextTable(self.title, self.grid(), [*self.notes, *self.advice])

    def grid(self) -> list[list[str]]:
        """The header and the rows, as text."""
        columns = [["Method", *self.labels.values()]]
        if self.tried:
            columns.append(["Cells", *map(str, self.tried)])
        columns += [[column.title, *column.texts] for column in self.text_columns()]
        return [list(row) for row in zip(*columns, strict=True)]

    def text_columns(self) -> Iterator[TextColumn]:
        by_training = sorted(self.columns, key=self._training_place)
        for _, group in itertools.groupby(by_training, self._training_place):
            columns = list(group)
            for column in columns:
                yield from self._scores(column)
            results = [max((c.cells[row].results for c in columns), key=len) for row in self.labels]
            tflop = [_cost([result.tflop for result in runs]) for runs in results]
            minutes = [_cost([result.minutes for result in runs]) for runs in results]
            yield TextColumn("cost", "Training TFLOP", tflop, columns[0])
            yield TextColumn("cost", "Training minutes", minutes, columns[0])

    def _training_place(self, column: Column) -> int:
        """The place of the first column that has the same pretraining."""
        trainings = [(each.setting.pretrain, each.setting.epochs) for each in self.columns]
        return trainings.index((column.setting.pretrain, column.setting.epochs))

    def _scores(self, column: Column) -> Iterator[TextColumn]:
        cells = column.cells.values()
        yield TextColumn("score", column.title, [cell.text(self.seeds) for cell in cells], column)
        if column.has_differences:
            gaps = [str(column.difference(row) or "") for row in self.labels]
            yield TextColumn("difference", f"{column.title} minus {column.versus}", gaps, column)
        if column.has_published:
            figures = (cell.published for cell in cells)
            texts = [NOT_APPLICABLE if figure is None else f"{figure:.2f}" for figure in figures]
            yield TextColumn("published", f"{column.title} (paper)", texts, column)


def _cost(values: list[float]) -> str:
    if not values:
        return NOT_RUN
    mean = statistics.mean(values)
    return f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"


def arrange(
    plan: Plan, results: Sequence[Result], failed: Collection[str] = ()
) -> list[ScoreTable]:
    """A table of the chosen rows and lengths for each part that has any. `failed` names jobs."""
    return [
        _table(plan, part, [result for result in results if result.entry.part is part], failed)
        for part in plan.experiment.parts
        if plan.chosen & part.rows.keys() and _settings(plan, part)
    ]


def _settings(plan: Plan, part: Part) -> list[Setting]:
    return [setting for setting in plan.settings(part) if plan.has_chosen_length(setting)]


def _table(plan: Plan, part: Part, results: list[Result], failed: Collection[str]) -> ScoreTable:
    entries = [entry for entry in plan.entries if entry.part is part]
    planned = {(entry.label, entry.setting) for entry in entries}
    blanks = {(e.label, e.setting): DIVERGED for e in entries if e.has_diverged}
    blanks |= {
        (e.label, e.setting): FAILED for e in entries if any(job.name in failed for job in e.jobs)
    }

    def cell(label: str, setting: Setting, metric: Metric) -> Cell:
        in_cell = [r for r in results if (r.entry.label, r.entry.setting) == (label, setting)]
        figure = published(part.rows[label].published or label, setting, metric)
        if plan.experiment.validation:  # The paper's figures are of test splits.
            figure = None
        values = [value for result in in_cell for value in result.values[metric]]
        if isinstance(setting.target, Benchmark) and (label, setting) not in planned:
            return Cell(in_cell, values, figure, NOT_APPLICABLE)
        return Cell(in_cell, values, figure, blanks.get((label, setting), NOT_RUN))

    rows, columns = [label for label in part.rows if label in plan.chosen], []
    for setting in _settings(plan, part):
        for metric in setting.metrics(part):
            cells = {row: cell(row, setting, metric) for row in rows}
            baseline = cell(part.versus, setting, metric) if part.versus else None
            name = _name(plan, part, setting)
            columns.append(Column(setting, name, metric, cells, part.versus, baseline))

    shown = [entry for entry in plan.chosen_entries() if entry.part is part]
    repaired = {e.label for e in shown if e.jobs[0].cfg.method_kwargs.get("loss") == "repaired"}
    labels = {label: f"{label} {REPAIR_MARK}" if label in repaired else label for label in rows}
    seeds = sorted(set(plan.request.seeds))
    choices, advice = _choices(plan, part, shown)
    notes = _notes(plan, seeds, chosen_results(plan, results))
    if any(column.has_differences for column in columns):
        notes.append(DIFFERENCE_NOTE + (INTERVAL_NOTE if len(seeds) > 1 else ""))
    notes += choices
    notes += [AP_NOTE] if any(column.metric in AP_NAMES for column in columns) else []
    notes += [CREDIT] if any(column.has_published for column in columns) else []
    notes += [REPAIR_NOTE] if repaired else []
    has_grid = any(part.rows[row].grid for row in rows)
    tried = [len(cells_of(part.rows[row].grid)) for row in rows if has_grid]
    title = _title(plan, part)
    return ScoreTable(title, labels, columns, len(seeds), notes, part.figures, tried, advice)


def _choices(plan: Plan, part: Part, entries: list[PlanEntry]) -> tuple[list[str], list[str]]:
    """The notes on each grid's winner, and the advice that goes with them."""
    notes, advice = [], []
    for entry in {entry.place: entry for entry in entries if entry.cell}.values():
        where = entry.place.dataset
        where += f" at {entry.jobs[0].cfg.max_epochs} epochs" * (len(plan.lengths(part)) > 1)
        note = f"{entry.label} has {describe(entry.cell)} on {where}."
        if tied := plan.ties.get(entry.place):
            note += f" It is tied with {' and '.join(map(describe, tied))}, and first in the grid."
        notes.append(note)
        if edges := at_edges(entry.cell, part.rows[entry.label].grid):
            advice.append(
                f"Warning: on {where}, the grid of {entry.label} has an edge at {describe(edges)}, "
                "so try beyond that."
            )
    if not notes:
        return [], []
    return [SWEEP_NOTE.format(part.metrics[0]), *notes], [*advice, SWEEP_ADVICE]


def _name(plan: Plan, part: Part, setting: Setting) -> str:
    name = setting.pretrain.name
    is_transfer = (part.transfer or plan.request.transfer) and not plan.request.is_sweep
    if is_transfer or isinstance(setting.target, Benchmark):
        name += f" to {setting.target.name}"
    if len(plan.lengths(part)) > 1:
        epochs = plan.scale.shorten(setting.epochs)
        name += f", {epochs} epochs" if epochs > 1 else ", 1 epoch"
        name += f" for the paper's {setting.epochs}," if plan.scale.is_reduced else ","
    return name


def _title(plan: Plan, part: Part) -> str:
    title = ". ".join(filter(None, [plan.experiment.title, part.title]))
    if plan.scale.is_reduced:
        return f"{title} (reduced: {plan.request.scale} scale)"
    return f"{title} (protocol changed)" if plan.request.changes or plan.further_epochs else title


def _notes(plan: Plan, seeds: list[int], results: list[Result]) -> list[str]:
    split = (
        "a split cut from the training images" if plan.experiment.validation else "held-out images"
    )
    runs = f"seed {seeds[0]}"
    if len(seeds) > 1:
        runs = f"mean ± standard deviation over seeds {', '.join(map(str, seeds))}"
    if plan.experiment.shots:
        runs = f"mean ± standard deviation over {RESAMPLES} resamples of the labels, with "
        runs += f"{'each of seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}"
    notes = [
        f"Top-1 accuracy in percent on {split}; {runs}. Ensembles are scored by majority vote.",
        COST_NOTE,
    ]
    trained = [job.cfg for r in results for job in r.entry.jobs if job.block is not None]
    if recipes := sorted({(cfg.backbone.name, cfg.max_epochs) for cfg in trained}):
        used = "; ".join(
            f"{name} for {epochs} epoch{'s' * (epochs > 1)}" for name, epochs in recipes
        )
        hardware = "; ".join(sorted({name for result in results for name in result.hardware}))
        notes.append(f"Backbone: {used}. Hardware: {hardware}.")
    if plan.request.changes:
        notes.append(f"Changed from the protocol: {', '.join(plan.request.changes)}.")
    return notes


CREDIT = (
    "The paper's figures were published by Mohamadi, Doretto and Adjeroh in “GUESS: Generative "
    "Uncertainty Ensemble for Self Supervision”, for the full protocol. They were not measured "
    "here."
)


def published(label: str, setting: Setting, metric: Metric) -> float | None:
    name = "knn5" if metric == "knn" else metric
    if setting.epochs != PAPER_EPOCHS:
        name += f"_{setting.epochs}_epochs"
    return _figures().get((label, setting.pretrain.name, setting.target.name, name))


@functools.cache
def _figures() -> dict[tuple[str, ...], float]:
    rows = csv.DictReader((HERE / "published.csv").read_text(encoding="utf-8").splitlines())
    keys = ("method", "pretrain", "dataset", "metric")
    return {tuple(row[key] for key in keys): float(row["value"]) for row in rows}

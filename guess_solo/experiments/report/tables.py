"""Arranges results as tables, whatever format they are then written in."""

import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from guess_solo.evaluation.episodes import RESAMPLES
from guess_solo.experiments.plan import Plan, Setting
from guess_solo.experiments.report.published import CREDIT, published
from guess_solo.experiments.report.results import Result
from guess_solo.experiments.spec import Metric, Part

METRIC_NAMES = {"linear": "linear", "knn": "kNN", "svm": "SVM", "nearest": "NN"}
NOT_RUN, FAILED, NOT_PUBLISHED = "not run", "failed", "n/a"
REPAIR_MARK = "†"
REPAIR_NOTE = (
    f"{REPAIR_MARK} Measured with our repair of Eq. 2, which as printed asks for no invariance: "
    "the diagonal comes from both views, and the autoencoder is frozen."
)


@dataclass(frozen=True)
class Cell:
    results: list[Result]
    """One for each seed that has finished."""
    values: list[float]
    published: float | None
    has_failed: bool

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def text(self, seeds: int) -> str:
        if not self.values:
            return FAILED if self.has_failed else NOT_RUN
        spread = f" ± {self.spread:.2f}" if len(self.values) > 1 else ""
        short = f" ({len(self.results)} of {seeds} seeds)" if len(self.results) < seeds else ""
        return f"{self.mean:.2f}{spread}{short}"


@dataclass(frozen=True)
class Column:
    setting: Setting
    name: str
    """Of the setting."""
    metric: Metric
    cells: dict[str, Cell]

    @property
    def title(self) -> str:
        kind, _, shots = self.metric.rpartition("_")
        if shots.isdecimal():
            return f"{self.name} {shots}-shot {METRIC_NAMES[kind]}"
        return f"{self.name} {METRIC_NAMES[self.metric]}"

    @property
    def has_published(self) -> bool:
        return any(cell.published is not None for cell in self.cells.values())


@dataclass(frozen=True)
class Table:
    title: str
    labels: dict[str, str]
    """Each row's label, and the same with any footnote mark."""
    columns: list[Column]
    seeds: int
    notes: list[str]
    figures: Sequence[str] = ()

    def grid(self) -> list[list[str]]:
        """The header and the rows, as text."""
        return [list(row) for row in zip(*self._text_columns(), strict=True)]

    def _text_columns(self) -> Iterator[list[str]]:
        yield ["Method", *self.labels.values()]
        for column, following in zip(self.columns, [*self.columns[1:], None], strict=True):
            cells = column.cells.values()
            yield [column.title, *(cell.text(self.seeds) for cell in cells)]
            if column.has_published:
                figures = (
                    NOT_PUBLISHED if c.published is None else f"{c.published:.2f}" for c in cells
                )
                yield [f"{column.title} (paper)", *figures]
            if not following or following.setting[::2] != column.setting[::2]:
                yield ["Training TFLOP", *(_cost([r.tflop for r in c.results]) for c in cells)]
                yield ["Training minutes", *(_cost([r.minutes for r in c.results]) for c in cells)]


def _cost(values: list[float]) -> str:
    if not values:
        return NOT_RUN
    mean = statistics.mean(values)
    return f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"


def arrange(plan: Plan, results: Sequence[Result], failed: Collection[str] = ()) -> list[Table]:
    """One table for each part of the experiment. `failed` names jobs."""
    return [
        _table(plan, part, [result for result in results if result.entry.part is part], failed)
        for part in plan.experiment.parts
    ]


def _table(plan: Plan, part: Part, results: list[Result], failed: Collection[str]) -> Table:
    entries = [entry for entry in plan.entries if entry.part is part]
    broken = {(e.label, e.setting) for e in entries if any(job.name in failed for job in e.jobs)}

    def cell(label: str, setting: Setting, metric: Metric) -> Cell:
        own = [r for r in results if (r.entry.label, r.entry.setting) == (label, setting)]
        figure = published(part.rows[label].published or label, setting, metric)
        if plan.experiment.validation:  # The paper's figures are of test splits.
            figure = None
        values = [value for result in own for value in result.values[metric]]
        return Cell(own, values, figure, (label, setting) in broken)

    columns = [
        Column(s, _name(plan, part, s), metric, {row: cell(row, s, metric) for row in part.rows})
        for s in plan.settings(part)
        for metric in part.metrics
    ]
    repaired = {e.label for e in entries if e.jobs[0].cfg.method_kwargs.get("loss") == "repaired"}
    labels = {
        label: f"{label} {REPAIR_MARK}" if label in repaired else label for label in part.rows
    }
    seeds = sorted(set(plan.request.seeds))
    notes = _notes(plan, seeds, results)
    notes += [CREDIT] if any(column.has_published for column in columns) else []
    notes += [REPAIR_NOTE] if repaired else []
    return Table(_title(plan, part), labels, columns, len(seeds), notes, part.figures)


def _name(plan: Plan, part: Part, setting: Setting) -> str:
    name = setting.pretrain.name
    if part.transfer or plan.request.transfer:
        name += f" to {setting.target.name}"
    if len(part.epochs) > 1:
        epochs = plan.scale.shorten(setting.epochs)
        name += f", {epochs} epochs" if epochs > 1 else ", 1 epoch"
        name += f" for the paper's {setting.epochs}," if plan.scale.is_reduced else ","
    return name


def _title(plan: Plan, part: Part) -> str:
    title = ". ".join(filter(None, [plan.experiment.title, part.title]))
    if plan.scale.is_reduced:
        return f"{title} (reduced: {plan.request.scale} scale)"
    return f"{title} (protocol changed)" if plan.request.changes else title


def _notes(plan: Plan, seeds: list[int], results: list[Result]) -> list[str]:
    split = (
        "a split cut from the training images" if plan.experiment.validation else "held-out images"
    )
    runs = f"seed {seeds[0]}"
    if len(seeds) > 1:
        runs = f"mean ± standard deviation over seeds {', '.join(map(str, seeds))}"
    if plan.experiment.shots:
        runs = f"mean ± standard deviation over {RESAMPLES} resamples of the labels, with each of "
        runs += f"the seeds {', '.join(map(str, seeds))}"
    notes = [
        f"Top-1 accuracy in percent on {split}; {runs}. Ensembles are scored by majority vote.",
        "Training cost covers all of a row's blocks and their autoencoders, for one seed. "
        "TFLOP counts the networks' convolutions and matrix products.",
    ]
    trained = [job.cfg for r in results for job in r.entry.jobs if job.block is not None]
    if recipes := sorted({(cfg.backbone.name, cfg.max_epochs) for cfg in trained}):
        used = "; ".join(f"{name}, {epochs}" for name, epochs in recipes)
        hardware = "; ".join(sorted({name for result in results for name in result.hardware}))
        notes.append(f"Backbone and epochs: {used}. Hardware: {hardware}.")
    if plan.request.changes:
        notes.append(f"Changed on the command line: {' '.join(plan.request.changes)}")
    return notes

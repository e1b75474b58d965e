"""The measured figures of a plan, from the scores that its jobs have stored."""

import statistics
from dataclasses import dataclass
from typing import Any

import torch

from guess_solo import spreadsheet
from guess_solo.evaluation.few_shot import vote_accuracies
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.grids import describe
from guess_solo.experiments.plan import Plan, PlanEntry
from guess_solo.experiments.spec import Metric

CSV_COLUMNS = (
    "method", "dataset", "metric", "value", "seed", "pretrain", "epochs", "blocks", "train_tflop",
    "train_minutes", "scale", "run", "chosen",
)  # fmt: skip


@dataclass(frozen=True)
class Result:
    entry: PlanEntry
    values: dict[Metric, list[float]]
    """The vote's top-1, or an AP, in percent: one figure, or one for each resample."""
    tflop: float
    minutes: float
    """Like `tflop`, it covers all of the row's blocks and their autoencoders."""
    hardware: set[str]
    sample: dict[str, torch.Tensor]
    """What the first block makes of some held-out orbits or scenes."""


def collect(plan: Plan) -> list[Result]:
    """A result for each entry whose blocks are all scored."""
    return [
        _result(entry, plan.experiment.metrics)
        for entry in plan.entries
        if all(job.scores_path(entry.data).exists() for job in entry.jobs)
    ]


def chosen_results(plan: Plan, results: list[Result]) -> list[Result]:
    """Those of the rows and lengths that the command asks for."""
    return [r for r in results if plan.is_chosen(r.entry.label, r.entry.setting)]


def _result(entry: PlanEntry, metrics: list[Metric]) -> Result:
    scores = [job.read_scores(entry.data) for job in entry.jobs]

    def resamples(block: dict[str, Any], key: str) -> list[torch.Tensor]:
        return block[key] if isinstance(block[key], list) else [block[key]]

    def accuracies(metric: Metric) -> list[float]:
        logits = [resamples(block, metric) for block in scores]
        return vote_accuracies(logits, resamples(scores[0], "labels"))

    if isinstance(entry.data, Benchmark):
        values = {metric: [scores[0][metric]] for metric in entry.data.metrics}
    else:
        values = {metric: accuracies(metric) for metric in metrics}
    return Result(
        entry,
        values,
        tflop=sum(job.flops for job in entry.jobs) / 1e12,
        minutes=sum(block["seconds"] for block in scores) / 60,
        hardware={block["hardware"] for block in scores},
        sample=scores[0].get("sample", {}),
    )


def to_csv(results: list[Result], scale: str) -> str:
    """The text of `results.csv`, with one figure a row. One that two tables share stands once."""
    rows: dict[tuple[object, ...], None] = {}
    for result in results:
        entry, job = result.entry, result.entry.jobs[0]
        pretrain, target, _ = entry.setting
        epochs = 0 if job.block is None else job.cfg.max_epochs
        for metric in entry.setting.metrics(entry.part):
            value = statistics.mean(result.values[metric])
            figure = (entry.label, target.name, metric, round(value, 4), entry.seed)
            cost = (len(entry.jobs), f"{result.tflop:.6g}", round(result.minutes, 2))
            rows[
                *figure, pretrain.name, epochs, *cost, scale, job.cfg.name, describe(entry.cell)
            ] = None
    return spreadsheet.to_csv([CSV_COLUMNS, *rows])

"""The measured figures of a plan, from the scores that its jobs have stored."""

from dataclasses import dataclass

import torch

from guess_solo.evaluation.scores import top_k
from guess_solo.evaluation.vote import rank_by_vote
from guess_solo.experiments.plan import Entry, Plan
from guess_solo.experiments.spec import Metric
from guess_solo.presentation import spreadsheet

CSV_COLUMNS = (
    "method", "dataset", "metric", "value", "seed", "pretrain", "epochs", "blocks", "train_tflop",
    "train_minutes", "scale", "run",
)  # fmt: skip


@dataclass(frozen=True)
class Result:
    entry: Entry
    accuracy: dict[Metric, float]
    """Top-1 of the vote, in percent."""
    tflop: float
    minutes: float
    """Like `tflop`, for all of the row's blocks and their autoencoders."""
    hardware: set[str]


def collect(plan: Plan) -> list[Result]:
    """A result for each entry whose blocks are all scored."""
    return [
        _result(entry)
        for entry in plan.entries
        if all(job.scores_path(entry.data).exists() for job in entry.jobs)
    ]


def _result(entry: Entry) -> Result:
    scores = [job.read_scores(entry.data) for job in entry.jobs]
    accuracy = {}
    for metric in entry.part.metrics:
        ranking = rank_by_vote(torch.stack([block[metric] for block in scores]))
        accuracy[metric] = top_k(ranking, scores[0]["labels"], 1)
    return Result(
        entry,
        accuracy,
        tflop=sum(job.flops for job in entry.jobs) / 1e12,
        minutes=sum(block["seconds"] for block in scores) / 60,
        hardware={block["hardware"] for block in scores},
    )


def to_csv(results: list[Result], scale: str) -> str:
    """One measured figure a row. A figure that two tables share stands once."""
    rows: dict[tuple[object, ...], None] = {}
    for result in results:
        entry, job = result.entry, result.entry.jobs[0]
        pretrain, target, _ = entry.setting
        epochs = 0 if job.block is None else job.cfg.max_epochs
        for metric, value in result.accuracy.items():
            figure = (entry.label, target.name, metric, round(value, 4), entry.seed)
            cost = (len(entry.jobs), f"{result.tflop:.6g}", round(result.minutes, 2))
            rows[*figure, pretrain.name, epochs, *cost, scale, job.cfg.name] = None
    return spreadsheet.to_csv([CSV_COLUMNS, *rows])

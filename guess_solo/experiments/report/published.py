"""The figures of Mohamadi, Doretto and Adjeroh's paper."""

import csv
import functools

from guess_solo.experiments.plan import Setting
from guess_solo.experiments.spec import HERE, PAPER_EPOCHS, Metric

CREDIT = (
    "Columns headed “paper” were published by Mohamadi, Doretto and Adjeroh in “GUESS: Generative "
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

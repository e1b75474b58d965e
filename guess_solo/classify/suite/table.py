"""Each row beside its frozen network: for every data set, on average, and at its worst."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from guess_solo.classify.suite.draws import BUDGETS
from guess_solo.classify.suite.rows import GOOD_IMAGES, Settings
from guess_solo.config.teacher import Named

ONLY_GOOD = "only good"
MEASURES = {
    False: ("balanced top-1", "top-1"),
    True: ("mean average precision", "all labels right"),
}
"""The names of a draw's two scores, by whether an image may have several labels."""


class Result(NamedTuple):
    data_set: str
    row: str
    seed: int | None
    values: dict[str, Any]


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def grid(self) -> list[list[str]]:
        return [self.header, *self.rows]


def lines_of(results: list[Result]) -> Iterator[list[object]]:
    """The rows of `results.csv`. With several labels, `balanced` is mean average precision."""
    yield ["dataset", "row", "seed", "labels", "draw", "top1", "balanced", "auroc"]
    for name, row, seed, values in results:
        for labels, draws in values.get("scores", {}).items():
            for draw, (balanced, top1) in enumerate(draws):
                yield [name, row, "" if seed is None else seed, labels, draw, top1, balanced, ""]
        for draw, pair in enumerate(values.get("auroc", ())):
            for row, auroc in zip(("frozen", "adapt"), pair, strict=True):
                yield [name, row, "", ONLY_GOOD, draw, "", "", auroc]


def tables_of(results: list[Result], names: list[str], settings: Settings) -> list[Table]:
    hardware = "; ".join(sorted({result.values["hardware"] for result in results}))
    where = f"Hardware: {hardware}. Features in precision {settings.precision}."
    students = dict.fromkeys(r.row.partition(" ")[2] for r in results if r.row != ONLY_GOOD)
    pairs = [("frozen", "adapt"), *((f"frozen {s}", f"student {s}") for s in students if s)]
    kinds = {r.data_set: r.values["is_multilabel"] for r in results if r.row != ONLY_GOOD}
    notes = [
        "On the test split, by the most labels a class. At random, as many labels in all are "
        "drawn from any class. Each figure is the mean over the draws and any seeds.",
        f"frozen is {Named.parse(settings.backbone).name}, or the network that is named. Its size "
        "and its class-weighted regression are chosen on held-out series of the training images.",
        where,
    ]
    tables = [
        Table(
            f"{pair[0]} → {pair[1]}: {title}",
            ["Data set", "Size", *map(str, BUDGETS)],
            _rows(results, sets, pair, measure),
            notes,
        )
        for pair in pairs
        for is_multilabel, titles in MEASURES.items()
        if (sets := [name for name in names if kinds.get(name, False) == is_multilabel])
        for measure, title in enumerate(titles)
    ]
    good = [r for r in results if r.row == ONLY_GOOD]
    rows = [[r.data_set, _arrow(*np.mean(r.values["auroc"], axis=0))] for r in good]
    title = f"frozen → adapt: faults, from {GOOD_IMAGES} good images"
    note = "frozen ranks by the cosine of its features to the nearest good image's."
    return [*tables, *([Table(title, ["Data set", "AUROC"], rows, [note, where])] if good else [])]


def _rows(
    results: list[Result], names: list[str], pair: tuple[str, str], measure: int
) -> list[list[str]]:
    rows, whole = [], []
    for name in names:
        found = [[r.values for r in results if (r.data_set, r.row) == (name, row)] for row in pair]
        means = np.array([_means(each, measure) for each in found])
        sizes = " → ".join(str(each[0]["size"]) if each else "not run" for each in found)
        rows.append([name, sizes, *(_arrow(*column) for column in means.T)])
        whole += [means] if all(found) else []
    if len(whole) > 1:
        gains = np.diff(whole, axis=1)[:, 0]
        rows.append([f"Mean of {len(whole)}", "", *(_arrow(*c) for c in np.mean(whole, axis=0).T)])
        rows.append(["Mean difference", "", *(f"{gain:+.1f}" for gain in gains.mean(axis=0))])
        rows.append(["Worst difference", "", *(f"{gain:+.1f}" for gain in gains.min(axis=0))])
    return rows


def _means(seeds: list[dict[str, Any]], measure: int) -> list[float]:
    draws = ([d[measure] for s in seeds for d in s["scores"][str(budget)]] for budget in BUDGETS)
    return [float(np.mean(each)) if each else np.nan for each in draws]


def _arrow(*scores: float) -> str:
    return " → ".join("-" if np.isnan(score) else f"{score:.1f}" for score in scores)

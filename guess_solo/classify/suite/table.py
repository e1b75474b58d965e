"""Each row beside its frozen network: for every data set, on average, and at its worst."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from guess_solo.classify.suite.draws import BUDGETS
from guess_solo.classify.suite.rows import GOOD_IMAGES, Settings
from guess_solo.config.teacher import Named
from guess_solo.experiments.report.tables import TextTable

ONLY_GOOD = "only good"
MEASURES = {
    False: ("balanced top-1", "top-1"),
    True: ("mean average precision", "all labels right"),
}
"""The names of a draw's two scores, by whether an image may have several labels."""


class RowResult(NamedTuple):
    data_set: str
    row: str
    seed: int | None
    values: dict[str, Any]


def lines_of(results: list[RowResult]) -> Iterator[list[object]]:
    """The rows of `results.csv`. With several labels, `balanced` is mean average precision."""
    yield ["dataset", "row", "seed", "labels", "draw", "top1", "balanced", "auroc"]
    for name, row, seed, values in results:
        for labels, draws in values.get("scores", {}).items():
            for draw, (balanced, top1) in enumerate(draws):
                yield [name, row, "" if seed is None else seed, labels, draw, top1, balanced, ""]
        for draw, pair in enumerate(values.get("auroc", ())):
            for method, auroc in zip(("frozen", "adapt"), pair, strict=True):
                yield [name, method, "", ONLY_GOOD, draw, "", "", auroc]


def tables_of(results: list[RowResult], names: list[str], settings: Settings) -> list[TextTable]:
    """A table for each measure and each pair of a baseline and our row, on data sets `names`."""
    hardware = "; ".join(sorted({result.values["hardware"] for result in results}))
    where = f"Hardware: {hardware}. Features in precision {settings.precision}."
    classified = [result for result in results if result.row != ONLY_GOOD]
    pairs = [("frozen", "adapt")]
    for student in dict.fromkeys(result.row.partition(" ")[2] for result in classified):
        if student:
            pairs.append((f"frozen {student}", f"student {student}"))
    kinds = {result.data_set: result.values["is_multilabel"] for result in classified}
    notes = [
        "On the test split, by the most labels a class. At random, as many labels in all are "
        "drawn from any class. Each figure is the mean over the draws and any seeds.",
        f"frozen is {Named.parse(settings.backbone).name}, or the network that is named. Its size "
        "and its class-weighted regression are chosen on held-out series of the training images.",
        where,
    ]
    header = ["Data set", "Size", *map(str, BUDGETS)]
    tables = []
    for pair in pairs:
        for is_multilabel, titles in MEASURES.items():
            data_sets = [name for name in names if kinds.get(name, False) == is_multilabel]
            if not data_sets:
                continue
            for measure, title in enumerate(titles):
                rows = _rows(results, data_sets, pair, measure)
                tables.append(TextTable(f"{pair[0]} → {pair[1]}: {title}", [header, *rows], notes))

    one_class = [result for result in results if result.row == ONLY_GOOD]
    if one_class:
        rows = [[r.data_set, _arrow(*np.mean(r.values["auroc"], axis=0))] for r in one_class]
        title = f"frozen → adapt: faults, from {GOOD_IMAGES} good images"
        note = "frozen ranks by the cosine of its features to the nearest good image's."
        tables.append(TextTable(title, [["Data set", "AUROC"], *rows], [note, where]))
    return tables


def _rows(
    results: list[RowResult], names: list[str], pair: tuple[str, str], measure: int
) -> list[list[str]]:
    """A row for each data set, and a summary of those on which both of the `pair` were run."""
    rows, complete = [], []
    for name in names:
        of_data_set = [result for result in results if result.data_set == name]
        baseline = [result.values for result in of_data_set if result.row == pair[0]]
        ours = [result.values for result in of_data_set if result.row == pair[1]]
        means = np.array([_means(baseline, measure), _means(ours, measure)])
        sizes = [str(seeds[0]["size"]) if seeds else "not run" for seeds in (baseline, ours)]
        rows.append([name, " → ".join(sizes), *(_arrow(*column) for column in means.T)])
        if baseline and ours:
            complete.append(means)
    if len(complete) > 1:
        overall = np.mean(complete, axis=0)
        gains = np.array([after - before for before, after in complete])
        rows.append([f"Mean of {len(complete)}", "", *(_arrow(*column) for column in overall.T)])
        rows.append(["Mean difference", "", *(f"{gain:+.1f}" for gain in gains.mean(axis=0))])
        rows.append(["Worst difference", "", *(f"{gain:+.1f}" for gain in gains.min(axis=0))])
    return rows


def _means(seeds: list[dict[str, Any]], measure: int) -> list[float]:
    """For each budget, the mean of one measure over all seeds and draws."""
    means = []
    for budget in BUDGETS:
        scores = [draw[measure] for seed in seeds for draw in seed["scores"][str(budget)]]
        means.append(float(np.mean(scores)) if scores else np.nan)
    return means


def _arrow(*scores: float) -> str:
    return " → ".join("-" if np.isnan(score) else f"{score:.1f}" for score in scores)

"""The part of a run's report that needs labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from guess_solo.classify.heads import wording
from guess_solo.classify.heads.verdict import Curve
from guess_solo.reports.pages import Chart, new_axes, shortened

CONFUSED_CLASSES = 30


class Summary(NamedTuple):
    answer: str
    method: str
    tables: list[tuple[list[str], list[list[str]]]]
    """The header and the rows of each table."""


@dataclass(frozen=True)
class Scores:
    score: dict[str, Any]
    verdict: dict[str, Any] | None
    curve: Curve | None
    learning: dict[str, Any] | None
    checks: str
    """What the checks say, in a sentence."""

    def summary(self) -> Summary:
        method, tables = self.checks, [(wording.CLASS_HEADER, wording.class_rows(self.score))]
        if self.score["groups"]:
            tables.insert(0, wording.group_table(self.score))
        if verdict := self.verdict:
            method += f" {wording.SENTENCES[verdict['answer']]} {wording.describe_scoring(verdict)}"
            tables.append((wording.score_header(verdict), wording.score_rows(verdict)))
        return Summary(wording.headline(self.score), method, tables)

    def charts(self) -> list[Chart]:
        charts = []
        if self.curve:
            charts.append(_accuracy_chart(self.curve))
        if self.learning:
            charts.append(learning_chart(self.learning))
        charts.append(_confusion_chart(self.score))
        return charts


def learning_chart(curve: dict[str, Any]) -> Chart:
    """The chart of what `learning_curve` gave."""
    figure, axes = new_axes("Labels", f"{curve['measure'].capitalize()} (%)", 2.8)
    axes.plot(curve["labels"], curve["scores"], "o-")
    axes.set_xscale("log")
    axes.set_xticks(curve["labels"], [f"{count:,}" for count in curve["labels"]])
    axes.minorticks_off()
    return Chart("Would more labels help?", figure, wording.describe_learning(curve))


def _accuracy_chart(curve: Curve) -> Chart:
    epochs = list(curve.points)
    values, lows, highs = np.array(list(curve.points.values())).T
    figure, axes = new_axes("Epoch", "Top-1 (%)", 2.8)
    axes.errorbar(epochs, values, [values - lows, highs - values], fmt="o-", capsize=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    note = (
        f"On {curve.images} images, with 95% intervals. Epoch 0 is the starting weights. "
        "If the line still rises at the end, a longer run should gain more."
    )
    if len(epochs) <= 2:
        note += " checkpoint.snapshots keeps the epochs in between."
    return Chart("Accuracy as training went", figure, note)


def _confusion_chart(verdict: dict[str, Any]) -> Chart:
    hardest = {row[0] for row in wording.class_rows(verdict)[:CONFUSED_CLASSES]}
    names = [name for name in verdict["classes"] if name in hardest]
    rows = [verdict["classes"][name] for name in names]
    shares = [[row["confusion"].get(name, 0) / row["images"] for name in names] for row in rows]

    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Predicted", ylabel="Labelled")
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), shrink=0.7)
    for row, column in np.argwhere(shares):
        colour = "white" if shares[row][column] > 0.5 else "black"
        count = rows[row]["confusion"][names[column]]
        size = min(9, 150 / len(names))
        axes.text(column, row, str(count), color=colour, size=size, ha="center", va="center")
    short = shortened(names)
    axes.set_xticks(range(len(names)), short, rotation=90, size=8)
    axes.set_yticks(range(len(names)), short, size=8)
    which = f", for the {len(names)} hardest classes" if len(names) == CONFUSED_CLASSES else ""
    return Chart(
        "Confusion matrix",
        figure,
        f"The numbers of images{which}, shaded by their share of the row.",
    )

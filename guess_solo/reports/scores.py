"""The part of a run's report that needs labels."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import nn

from guess_solo.config.schema import Config
from guess_solo.errors import InputError
from guess_solo.evaluation import wording
from guess_solo.evaluation.classifiers import features_of
from guess_solo.evaluation.splits import labelled_splits, read_split
from guess_solo.evaluation.trials import is_cross_validated, trial_of
from guess_solo.presentation.axes import new_axes
from guess_solo.presentation.pages import Chart
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import load_network, starting_network

CURVE_IMAGES = 500
"""Of each split, roughly."""
CONFUSED_CLASSES = 30


def tables(verdict: dict[str, Any]) -> dict[str, Any]:
    return {
        "answer": wording.SENTENCES[verdict["answer"]],
        "method": wording.describe_scoring(verdict),
        "tables": [
            (wording.SCORE_HEADER, wording.score_rows(verdict)),
            (wording.CLASS_HEADER, wording.class_rows(verdict)),
        ],
    }


def charts(run: Run, cfg: Config, block: int, verdict: dict[str, Any]) -> Iterator[Chart]:
    if stages := dict(_stages(run, cfg, block)):
        yield from _accuracy_curve(run, cfg, stages)
    yield _confusion(verdict)


def _stages(run: Run, cfg: Config, block: int) -> Iterator[tuple[int, nn.Module]]:
    """The networks that are kept, by the number of epochs done."""
    last = run.checkpoint_path(block)
    if not (checkpoint := read_checkpoint(last))["global_step"]:
        return
    with contextlib.suppress(InputError):  # The verdict says if they are gone.
        yield 0, starting_network(run, cfg)
    for epochs, snapshot in run.snapshots(block).items():
        yield epochs, load_network(last, cfg, snapshot)
    yield checkpoint["epoch"] + 1, load_network(last, cfg)


def _accuracy_curve(run: Run, cfg: Config, stages: dict[int, nn.Module]) -> Iterator[Chart]:
    splits = labelled_splits(cfg.data)
    is_crossed = is_cross_validated(run, cfg, *splits)
    train, test = (
        read_split(split.sample(min(1, CURVE_IMAGES / len(split))), cfg, seed)
        for seed, split in enumerate(splits, 1)
    )
    rows = [
        torch.cat([features_of(network, split, cfg).cpu() for split in (train, test)])
        for network in stages.values()
    ]
    ends = [own if is_crossed else own[len(train) :] for own in (rows[0], rows[-1])]
    trial = trial_of(train, test, ends, is_crossed, cfg)
    if not trial.scored.any():
        return
    answers = (trial.answers([own], cfg.evaluation) for own in rows)
    values, lows, highs = np.array(list(map(trial.accuracy, answers))).T

    figure, axes = new_axes("Epoch", "Top-1 (%)", 2.8)
    axes.errorbar(list(stages), values, [values - lows, highs - values], fmt="o-", capsize=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    note = (
        f"On {trial.scored.sum()} images, with 95% intervals. Epoch 0 is the starting weights. "
        "If the line still rises at the end, a longer run should gain more."
    )
    more = "" if len(stages) > 2 else " checkpoint.snapshots keeps the epochs in between."
    yield Chart("Accuracy as training went", figure, note + more)


def _confusion(verdict: dict[str, Any]) -> Chart:
    hardest = {row[0] for row in wording.class_rows(verdict)[:CONFUSED_CLASSES]}
    names = [name for name in verdict["classes"] if name in hardest]
    rows = [verdict["classes"][name] for name in names]
    shares = [[row["confusion"].get(name, 0) / row["images"] for name in names] for row in rows]

    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Predicted", ylabel="Labelled")
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), shrink=0.7)
    short = [name if len(name) <= 20 else f"{name[:19]}…" for name in names]
    axes.set_xticks(range(len(names)), short, rotation=90, size=8)
    axes.set_yticks(range(len(names)), short, size=8)
    which = f", for the {len(names)} hardest classes" if len(names) == CONFUSED_CLASSES else ""
    return Chart("Confusion matrix", figure, f"The share of each row's images{which}.")

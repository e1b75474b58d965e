"""The charts of a run's report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from guess_solo.reports.pages import Chart, add_legend
from guess_solo.runs.folder import read_curve

CURVES = {
    "train_ssl_loss_epoch": ("Loss", "Without the online probe's."),
    "val_acc1": ("Online probe, top-1 (%)", "On the held-out images."),
    "train_invariance_epoch": ("Invariance term", "Falls as the two views come to agree."),
    "train_redundancy_epoch": ("Redundancy term", "The weighted distance of C from its target."),
    "train_triplet_epoch": ("Triplet term", "Zero once orbits are a margin apart."),
    "train_prediction_epoch": ("Prediction term", "1 is the error of a constant guess."),
    "train_similarity_epoch": ("Similarity term", "Falls as student and teacher come to agree."),
    "ae_pretrain_loss": ("Autoencoder's pretraining", "Its reconstruction error."),
    "train_reconstruction_epoch": ("Reconstruction term", "Zero for a frozen autoencoder."),
    "train_target_rms": ("Size of T", "The RMS off its diagonal. Barlow Twins' target has 0."),
    "train_effective_rank": ("Effective rank", "The directions in use. Near 1 is a collapse."),
    "train_projector_rank": ("Projector's rank", "The directions in use where the loss acts."),
    "train_feature_spread": ("Spread of the features", "From 0 to 1. Near 0 is a collapse."),
    "train_data_wait": ("Share of time spent waiting for data", "From 0 to 1."),
}


def _figure(height: float) -> Figure:
    return Figure(figsize=(6.4, height), layout="constrained")


def curves(blocks: Sequence[Path]) -> list[Chart]:
    charts = []
    for metric, (title, note) in CURVES.items():
        clock = "ae_pretrain_epoch" if metric == "ae_pretrain_loss" else "epoch"
        lines = {block.name: line for block in blocks if (line := read_curve(block, metric, clock))}
        if not lines:
            continue
        axes = (figure := _figure(2.4)).add_subplot(xlabel="Epoch")
        for name, line in lines.items():
            axes.plot(
                list(line), list(line.values()), "o-", markevery=1 + len(line) // 20, label=name
            )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        add_legend(axes, *axes.get_legend_handles_labels())
        charts.append(Chart(title, figure, note))
    return charts


def gallery(rows: dict[str, np.ndarray]) -> Figure:
    """A figure with a titled row for each array of N x H x W x 3 pictures."""
    figure = _figure(0.76 * len(rows))
    for axes, (name, pictures) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        gaps = [(0, 0), (0, 0), (0, 1 + pictures.shape[2] // 32), (0, 0)]
        axes.imshow(np.hstack(list(np.pad(pictures, gaps, constant_values=1))))
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    return figure


def correlations(matrices: dict[str, np.ndarray], images: int) -> Chart:
    figure = _figure(3)
    panels = figure.subplots(1, len(matrices), squeeze=False)[0]
    for axes, (name, matrix) in zip(panels, matrices.items(), strict=True):
        shown = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none")
        axes.set(title=name, xticks=[], yticks=[])
    figure.colorbar(shown, ax=panels, shrink=0.8)
    title = "C beside its target T" if "T" in matrices else "The projections' correlation C"
    return Chart(title, figure, f"The first {len(matrix)} dimensions, over {images} images.")

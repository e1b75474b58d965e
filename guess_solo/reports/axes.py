"""The look that the reports' charts share."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MARKERS = "osD^v"
ROOM_BESIDE_LEGEND = (4.8, 0.7)
"""Inches of width for the plot, and of height for its labels."""


def new_axes(x_label: str, y_label: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def line_style(index: int) -> dict:
    return {"color": f"C{index % 10}", "marker": MARKERS[index % 7 % len(MARKERS)]}


def add_legend(axes: Axes, handles: list, labels: list[str]) -> None:
    """Put a legend beside the plot, and enlarge the figure where it would crowd the plot out."""
    legend = axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure = cast(Figure, axes.figure)
    needed = np.divide(legend.get_window_extent().size, figure.dpi) + ROOM_BESIDE_LEGEND
    figure.set_size_inches(*np.maximum(figure.get_size_inches(), needed))

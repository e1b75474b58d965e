"""The look that the report's charts share."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

MARKERS = "osD^v"


def new_axes(x_label: str, y_label: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def line_style(index: int) -> dict:
    return {"color": f"C{index % 10}", "marker": MARKERS[index % 7 % len(MARKERS)]}


def add_legend(axes: Axes, handles: list, labels: list[str]) -> None:
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

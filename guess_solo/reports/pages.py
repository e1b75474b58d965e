"""HTML pages that need no other file, and the charts in them."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

STYLE = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Publishers refuse matplotlib's default, Type 3.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure
    note: str = ""


@contextlib.contextmanager
def chart_style() -> Iterator[None]:
    """Draw charts with their text as text, so a browser shows scripts that matplotlib lacks."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def render(package: str, template: str, **values: object) -> str:
    """Fill in a template of `package`, which can extend `base.html`."""
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, __package__)]
    environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    environment.filters |= {"data_uri": _data_uri, "picture_uri": picture_uri}
    return environment.get_template(template).render(values)


def picture_uri(picture: Image.Image) -> str:
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def _data_uri(chart: Chart) -> str:
    svg = io.BytesIO()
    with chart_style():
        chart.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def save_as_pdf(chart: Chart, path: Path) -> None:
    with chart_style():
        chart.figure.savefig(
            path, format="pdf", metadata={"Title": chart.title, "CreationDate": None}
        )


MARKERS = "osD^v"
ROOM_BESIDE_LEGEND = (4.8, 0.7)
"""Inches of width for the plot, and of height for its labels."""


def new_axes(x_label: str, y_label: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def shortened(names: Sequence[str], length: int = 24) -> list[str]:
    """The names without the middle of a long one. Those that would look alike stay whole."""
    half = length // 2
    short = [name if len(name) <= length else f"{name[:half]}…{name[-half:]}" for name in names]
    return [own if short.count(own) == 1 else name for own, name in zip(short, names, strict=True)]


def line_style(index: int) -> dict:
    return {"color": f"C{index % 10}", "marker": MARKERS[index % 7 % len(MARKERS)]}


def add_legend(axes: Axes, handles: list, labels: list[str]) -> None:
    """Put a legend beside the plot, and enlarge the figure where it would crowd the plot out."""
    legend = axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure = cast(Figure, axes.figure)
    needed = np.divide(legend.get_window_extent().size, figure.dpi) + ROOM_BESIDE_LEGEND
    figure.set_size_inches(*np.maximum(figure.get_size_inches(), needed))

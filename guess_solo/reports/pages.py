"""HTML pages that need no other file, and the charts in them."""

import base64
import io
from contextlib import AbstractContextManager
from dataclasses import dataclass

import jinja2
import matplotlib
from matplotlib.figure import Figure
from PIL import Image

STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure
    note: str = ""


def chart_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


def render(package: str, template: str, **values: object) -> str:
    """Fill in a template of `package`, which can extend `base.html`."""
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, __package__)]
    environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    environment.filters["data_uri"] = _data_uri
    return environment.get_template(template).render(values)


def picture_uri(picture: Image.Image) -> str:
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def _data_uri(chart: Chart) -> str:
    svg = io.BytesIO()
    chart.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

"""The report as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Sequence

import jinja2
import yaml

from guess_solo.experiments.report.charts import Chart
from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import FAILED, NOT_PUBLISHED, NOT_RUN, Table

Section = tuple[Table, list[Chart]]


def to_html(title: str, sections: Sequence[Section], results: Sequence[Result]) -> str:
    configs: dict[str, tuple[dict[str, None], str]] = {}
    for entry in sorted((result.entry for result in results), key=lambda entry: len(entry.jobs)):
        cfg = entry.jobs[0].cfg
        labels, _ = configs.get(cfg.name, ({}, ""))
        text = yaml.safe_dump(cfg.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        configs[cfg.name] = (labels | {entry.label: None}, text)

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters["data_uri"] = _data_uri
    return environment.get_template("page.html").render(
        title=title, sections=sections, configs=configs, blanks=(FAILED, NOT_PUBLISHED, NOT_RUN)
    )


def _data_uri(chart: Chart) -> str:
    svg = io.BytesIO()
    chart.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

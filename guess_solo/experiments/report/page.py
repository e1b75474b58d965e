"""The report as one HTML page that needs no other file."""

from collections.abc import Sequence

import yaml

from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import FAILED, NOT_APPLICABLE, NOT_RUN, Table
from guess_solo.reports.pages import Chart, render

Section = tuple[Table, list[Chart]]


def to_html(title: str, sections: Sequence[Section], results: Sequence[Result]) -> str:
    configs: dict[str, tuple[dict[str, None], str]] = {}
    for entry in sorted((result.entry for result in results), key=lambda entry: len(entry.jobs)):
        cfg = entry.jobs[0].cfg
        labels, _ = configs.get(cfg.name, ({}, ""))
        text = yaml.safe_dump(cfg.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        configs[cfg.name] = (labels | {entry.label: None}, text)

    blanks = (FAILED, NOT_APPLICABLE, NOT_RUN)
    return render(
        __package__, "page.html", title=title, sections=sections, configs=configs, blanks=blanks
    )

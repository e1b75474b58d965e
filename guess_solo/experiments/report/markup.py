"""Tables as Markdown, and the page that holds them with the charts."""

import re
from collections.abc import Sequence

import yaml

from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import (
    DIVERGED,
    FAILED,
    NOT_APPLICABLE,
    NOT_RUN,
    ScoreTable,
    TextTable,
)
from guess_solo.reports.pages import Chart, render


def to_markdown(table: TextTable) -> str:
    notes = "\n".join(f"- {_markdown(note)}" for note in table.notes)
    return f"## {_markdown(table.title)}\n\n{markdown_grid(table.grid)}\n\n{notes}\n"


def markdown_grid(grid: list[list[str]]) -> str:
    header, *rows = ([_markdown(text) for text in row] for row in grid)
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


Section = tuple[ScoreTable, list[Chart]]


def to_html(title: str, sections: Sequence[Section], results: Sequence[Result]) -> str:
    configs: dict[str, tuple[dict[str, None], str]] = {}
    for entry in sorted((result.entry for result in results), key=lambda entry: len(entry.jobs)):
        cfg = entry.jobs[0].cfg
        labels, _ = configs.get(cfg.name, ({}, ""))
        text = yaml.safe_dump(cfg.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        configs[cfg.name] = (labels | {entry.label: None}, text)

    blanks = (DIVERGED, FAILED, NOT_APPLICABLE, NOT_RUN)
    return render(
        __package__, "page.html", title=title, sections=sections, configs=configs, blanks=blanks
    )

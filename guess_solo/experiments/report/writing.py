"""Writes every form of the report."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from guess_solo.experiments.plan import Plan
from guess_solo.experiments.report.charts import draw
from guess_solo.experiments.report.latex import to_latex
from guess_solo.experiments.report.markup import Section, to_html, to_markdown
from guess_solo.experiments.report.migrations import move_old_report_aside
from guess_solo.experiments.report.results import chosen_results, collect, to_csv
from guess_solo.experiments.report.tables import arrange
from guess_solo.reports.pages import Chart, save_as_pdf
from guess_solo.runs.files import free_name, replacing
from guess_solo.runs.outputs import check_output, is_recorded, write_outputs, writing

FILES = ("results.csv", "table.md", "table.tex", "report.html")
CHARTS = "charts"
LONGEST_NAME = 150


def check_folder(out: Path) -> None:
    """Refuse to replace what a user has written."""
    paths = [out / name for name in FILES]
    move_old_report_aside(out, paths)
    for path in [*paths, *_own_charts(out / CHARTS)]:
        check_output(path)


def write_tables(plan: Plan, failed: Collection[str] = ()) -> list[Section]:
    """Report whatever has been measured so far. `failed` names jobs."""
    out, results = plan.request.out, collect(plan)
    tables = arrange(plan, results, failed)
    sections = [(table, draw(table)) for table in tables]
    texts = (
        to_csv(results, plan.request.scale),
        "\n".join(to_markdown(table.as_text()) for table in tables),
        to_latex(tables, plan.request.name),
        to_html(plan.request.name, sections, chosen_results(plan, results)),
    )
    write_outputs({out / name: text for name, text in zip(FILES, texts, strict=True)})
    _write_charts(sections, out / CHARTS)
    return sections


def _write_charts(sections: Sequence[Section], folder: Path) -> None:
    """Write each chart as a PDF, and remove those of an earlier report that this one lacks."""
    charts: dict[Path, Chart] = {}
    for chart in (chart for _, drawn in sections for chart in drawn):
        stem = "-".join(re.findall(r"\w+", chart.title.lower())).encode()[:LONGEST_NAME]
        name = free_name(
            stem.decode(errors="ignore"), lambda name: folder / f"{name}.pdf" in charts
        )
        charts[folder / f"{name}.pdf"] = chart

    for path in _own_charts(folder):
        check_output(path)
        path.unlink()
    with writing(*charts):
        for path, chart in charts.items():
            with replacing(path) as draft:
                save_as_pdf(chart, draft)


def _own_charts(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*.pdf") if is_recorded(path)]

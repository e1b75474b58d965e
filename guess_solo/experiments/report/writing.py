"""Writes every form of the report."""

from collections.abc import Collection

from guess_solo.experiments.plan import Plan
from guess_solo.experiments.report.charts import draw
from guess_solo.experiments.report.markup import to_latex, to_markdown
from guess_solo.experiments.report.page import to_html
from guess_solo.experiments.report.results import collect, to_csv
from guess_solo.experiments.report.tables import Table, arrange
from guess_solo.runs.files import write_text


def write_tables(plan: Plan, failed: Collection[str] = ()) -> list[Table]:
    """Report whatever has been measured so far. `failed` names jobs."""
    out, results = plan.request.out, collect(plan)
    tables = arrange(plan, results, failed)
    write_text(out / "results.csv", to_csv(results, plan.request.scale))
    write_text(out / "table.md", "\n".join(map(to_markdown, tables)))
    write_text(out / "table.tex", "\n".join(map(to_latex, tables)))
    sections = [(table, draw(table)) for table in tables]
    write_text(out / "report.html", to_html(plan.request.name, sections, results))

    if results and (wandb := results[0].entry.jobs[0].cfg.wandb).enabled:
        from guess_solo.experiments.report import tracking

        tracking.publish(wandb, sections, out)
    return tables

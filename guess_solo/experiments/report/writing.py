"""Writes every form of the report."""

import itertools
from collections.abc import Collection
from pathlib import Path

from guess_solo.experiments.plan import Plan
from guess_solo.experiments.report.charts import draw
from guess_solo.experiments.report.markup import to_html, to_latex, to_markdown
from guess_solo.experiments.report.results import collect, to_csv
from guess_solo.experiments.report.tables import Table, arrange
from guess_solo.messages import log
from guess_solo.runs.outputs import check_output, is_recorded, write_outputs

FILES = ("results.csv", "table.md", "table.tex", "report.html")


def check_folder(out: Path) -> None:
    """Refuse to replace what a user has written. A report without checksums is moved aside."""
    paths = [out / name for name in FILES]
    if paths[0].is_file() and not any(map(is_recorded, paths)) and _is_results(paths[0]):
        folders = (out / f"earlier-{number}" for number in itertools.count(1))
        (earlier := next(folder for folder in folders if not folder.exists())).mkdir()
        for path in filter(Path.is_file, paths):
            path.rename(earlier / path.name)
        log.info("The earlier report is now in %s", earlier)
    for path in paths:
        check_output(path)


def _is_results(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(32).startswith((b"method,dataset,metric,", b"dataset,row,seed,"))


def write_tables(plan: Plan, failed: Collection[str] = ()) -> list[Table]:
    """Report whatever has been measured so far. `failed` names jobs."""
    out, results = plan.request.out, collect(plan)
    tables = arrange(plan, results, failed)
    sections = [(table, draw(table)) for table in tables]
    texts = (
        to_csv(results, plan.request.scale),
        "\n".join(map(to_markdown, tables)),
        "\n".join(map(to_latex, tables)),
        to_html(plan.request.name, sections, results),
    )
    write_outputs({out / name: text for name, text in zip(FILES, texts, strict=True)})

    if results and (wandb := results[0].entry.jobs[0].cfg.wandb).enabled:
        from guess_solo.experiments.report import tracking

        tracking.publish(wandb, sections, out)
    return tables

"""An experiment's results and dashboard on Weights & Biases. Imported only if that is enabled."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from guess_solo.config.schema import Wandb
from guess_solo.errors import InputError
from guess_solo.experiments.job import Job
from guess_solo.experiments.report.markup import Section
from guess_solo.experiments.report.tables import Column
from guess_solo.messages import log
from guess_solo.runs.files import write_text
from guess_solo.runs.folder import read_curve
from guess_solo.training.tracking import destination, has_curves_at, is_offline, note_curves_at

COLUMNS = ["table", "method", "column", "measured", "spread", "seeds", "published"]
COMPARISON = ["versus", "difference", "low", "high"]
CURVES = {
    "epoch": ("val_acc1", "train_acc1_epoch", "train_ssl_loss_epoch"),
    "ae_pretrain_epoch": ("ae_pretrain_loss",),
}
"""The dashboard's metrics, by what they are drawn against."""
MAX_RUNS = 1000
"""The runs and rows that a panel draws. W&B's default is 10, and Table 1 has more."""
NOT_SENT = (
    "The report is written, but W&B did not take all of it ({}). "
    "The same command with --report-only sends it again."
)
QUIET = wandb.Settings(silent=True)


def publish(settings: Wandb, sections: Sequence[Section], out: Path) -> None:
    """Complete the experiment's group with curves and results, and save the dashboard."""
    blocks = _blocks_in(sections)
    place = destination(settings, str(settings.group), is_offline(settings))
    try:
        for job in blocks:
            if not has_curves_at(job.folder, place):
                _send_curves(job, place, out)
        entity, is_online = _send_results(sections, place, out)
        dashboard = create_dashboard(entity, settings.project, place["group"])
        _save_dashboard(dashboard, is_online, out / "wandb-dashboard.json")
    except wandb.errors.Error as error:
        raise InputError(NOT_SENT.format(error)) from error


def _blocks_in(sections: Sequence[Section]) -> list[Job]:
    """The trained blocks behind the tables' figures."""
    cells = (cell for table, _ in sections for c in table.columns for cell in c.cells.values())
    jobs = (job for cell in cells for result in cell.results for job in result.entry.jobs)
    return list({job.name: job for job in jobs if job.block is not None}.values())


def _send_curves(job: Job, place: dict[str, Any], out: Path) -> None:
    """Log the stored curves of a block that another experiment has trained, or one without W&B."""
    config = job.cfg.model_dump(mode="json") | {"block": job.block, "row": job.cfg.wandb.row}
    with wandb.init(**place, name=job.name, config=config, dir=out, settings=QUIET) as run:
        for clock, metrics in CURVES.items():
            curves = {metric: read_curve(job.folder, metric, clock) for metric in metrics}
            for epoch in sorted(set().union(*curves.values())):
                values = {name: curve[epoch] for name, curve in curves.items() if epoch in curve}
                run.log({clock: epoch - 1} | values)  # W&B has Lightning's epochs, from 0.
    note_curves_at(job.folder, place)


def _send_results(
    sections: Sequence[Section], place: dict[str, Any], out: Path
) -> tuple[str, bool]:
    """Add a run with the table and the charts. Return its entity, and whether it is online."""
    rows: list[list[Any]] = [
        [table.title, table.labels[row], column.title, *_figures(column, row)]
        for table, _ in sections
        for column in table.columns
        for row in column.cells
    ]
    charts = [chart for _, charts in sections for chart in charts]
    notes = " ".join(dict.fromkeys(note for table, _ in sections for note in table.notes))
    with wandb.init(**place, name="results", job_type="results", notes=notes, dir=out) as run:
        images = [wandb.Image(chart.figure, caption=chart.title) for chart in charts]
        run.log({"results": wandb.Table([*COLUMNS, *COMPARISON], rows), "charts": images})
        return run.entity or "", not (run.offline or run.disabled)


def _save_dashboard(dashboard: workspaces.Workspace, is_online: bool, path: Path) -> None:
    """Write it to a file, and save it on W&B once: it shows the group as that grows."""
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    url, saved_to = stored.get("url"), stored.get("saved_to")
    home = [dashboard.entity, dashboard.project, dashboard.name]
    if is_online and saved_to != home:
        try:
            url, saved_to = dashboard.save().url, home
        except Exception as error:  # The client's own kinds for this are not public.
            raise InputError(NOT_SENT.format(error)) from error
    view = dashboard._to_model().model_dump(mode="json", by_alias=True, exclude_none=True)
    write_text(path, json.dumps({"url": url, "saved_to": saved_to, "view": view}))
    if is_online:
        log.info("The dashboard is at %s", url)


def _figures(column: Column, row: str) -> list[Any]:
    cell, gap = column.cells[row], column.difference(row)
    comparison = [column.versus, gap and gap.mean, *((gap and gap.interval) or (None, None))]
    return [cell.mean, cell.spread, len(cell.values), cell.published, *comparison]


def create_dashboard(entity: str, project: str, group: str) -> workspaces.Workspace:
    """The results, and below them each row's curves, averaged over its seeds and blocks."""
    results: list[Any] = [
        panels.WeavePanelSummaryTable(table_name="results"),
        panels.MediaBrowser(media_keys=["charts"]),
    ]
    curves = [
        panels.LinePlot(title=metric, x=clock, y=[metric], max_runs_to_show=MAX_RUNS)
        for clock, metrics in CURVES.items()
        for metric in metrics
    ]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=group,
        sections=[
            workspaces.Section(name="Results", panels=results, is_open=True),
            workspaces.Section(name="Learning curves", panels=[*curves], is_open=True),
        ],
        settings=workspaces.WorkspaceSettings(max_runs=MAX_RUNS),
        runset_settings=workspaces.RunsetSettings(
            filters=[workspaces.Metric("Group") == group], groupby=[workspaces.Config("row")]
        ),
    )

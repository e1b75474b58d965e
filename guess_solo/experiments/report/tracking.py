"""An experiment's results and dashboard on Weights & Biases. Imported only if that is enabled."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from guess_solo.config.schema import Wandb
from guess_solo.experiments.report.markup import Section
from guess_solo.experiments.report.tables import Column
from guess_solo.runs.files import write_text

COLUMNS = ["table", "method", "column", "measured", "spread", "seeds", "published"]
COMPARISON = ["versus", "difference", "low", "high"]
CURVES = ("val_acc1", "train_acc1_epoch", "train_ssl_loss_epoch")


def publish(settings: Wandb, sections: Sequence[Section], out: Path) -> None:
    """Add a run that holds the results to the experiment's group, and save the dashboard."""
    rows: list[list[Any]] = [
        [table.title, table.labels[row], column.title, *_figures(column, row)]
        for table, _ in sections
        for column in table.columns
        for row in column.cells
    ]
    charts = [chart for _, charts in sections for chart in charts]
    with wandb.init(
        project=settings.project,
        entity=settings.entity,
        group=settings.group,
        name="results",
        job_type="results",
        notes=" ".join(dict.fromkeys(note for table, _ in sections for note in table.notes)),
        mode="offline" if settings.offline else None,
        dir=out,
    ) as run:
        images = [wandb.Image(chart.figure, caption=chart.title) for chart in charts]
        run.log({"results": wandb.Table([*COLUMNS, *COMPARISON], rows), "charts": images})
        dashboard = create_dashboard(run.entity or "", settings.project, str(settings.group))
        is_offline = run.offline

    saved = out / "wandb-dashboard.json"
    url = json.loads(saved.read_bytes())["url"] if saved.exists() else None
    if not (url or is_offline):  # It shows the group as it grows, so one view is enough.
        url = dashboard.save().url
    view = dashboard._to_model().model_dump(mode="json", by_alias=True, exclude_none=True)
    write_text(saved, json.dumps({"url": url, "view": view}))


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
    curves = [panels.LinePlot(title=metric, x="epoch", y=[metric]) for metric in CURVES]
    curves.append(panels.LinePlot(x="ae_pretrain_epoch", y=["ae_pretrain_loss"]))
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=group,
        sections=[
            workspaces.Section(name="Results", panels=results, is_open=True),
            workspaces.Section(name="Learning curves", panels=[*curves], is_open=True),
        ],
        runset_settings=workspaces.RunsetSettings(
            filters=[workspaces.Metric("Group") == group], groupby=[workspaces.Config("row")]
        ),
    )

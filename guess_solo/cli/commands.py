"""What `guess-solo pretrain` and `evaluate` call and print."""

import json
import logging
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

import rich
from rich import box
from rich.table import Table

from guess_solo.evaluation import evaluator
from guess_solo.runs.compose import load_config
from guess_solo.runs.files import write_text
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import keep_freed_memory
from guess_solo.training import ensemble

log = logging.getLogger("guess_solo")


def pretrain(args: Namespace) -> None:
    cfg = load_config(Path(args.config_path, args.config or args.config_name), args.overrides)
    keep_freed_memory(cfg)
    run = ensemble.pretrain(cfg)
    if cfg.checkpoint.enabled:
        log.info("Done. Score it with: guess-solo evaluate %s", shlex.quote(str(run.path)))


def evaluate(args: Namespace) -> None:
    run = Run(args.run)
    report = evaluator.evaluate(run, args.overrides, args.untrained)
    rich.print(_table(report))
    path = args.out or run.evaluation_path
    write_text(path, json.dumps(report, indent=2) + "\n")
    log.info("Wrote %s", path)


def _table(report: dict[str, Any]) -> Table:
    caption = f"Accuracy in percent on {report['data']['val_images']} held-out images"
    table = Table("", caption=caption, box=box.SIMPLE_HEAD)
    for title in ("linear top-1", "linear top-5", "kNN top-1", "kNN top-5"):
        table.add_column(title, justify="right")

    def add_row(label: str, source: dict[str, Any], key: str, block: int | None = None) -> None:
        linear, knn = source["linear"], source["knn"]
        values = [scores[key] for scores in (linear, linear["top5"], knn, knn["top5"])]
        table.add_row(label, *(f"{v if block is None else v[block]:.2f}" for v in values))

    if "untrained" in report:
        add_row("untrained", report["untrained"], "blocks", 0)
    for block in range(len(report["linear"]["blocks"])):
        add_row(f"block-{block}", report, "blocks", block)
    add_row("vote", report, "vote")
    add_row("mean probability", report, "mean_probability")
    return table

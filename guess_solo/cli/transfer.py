"""What `guess-solo transfer` calls and prints."""

import logging
from argparse import Namespace

import rich
from rich import box
from rich.table import Table

from guess_solo.config.overrides import overridden
from guess_solo.detection.config import DEFAULT_FOLDERS, METRIC_NAMES
from guess_solo.errors import require_extra
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import quieten

log = logging.getLogger("guess_solo")


def transfer(args: Namespace) -> None:
    require_extra("detection", "pycocotools")
    from guess_solo.detection import transfer as steps

    quieten()
    values = overridden({"data": {}}, args.overrides) | {"task": args.task}
    if isinstance(values["data"], dict):
        default = values["data"].get("train_path") or f"datasets/{DEFAULT_FOLDERS[args.task]}"
        values["data"]["train_path"] = args.data or default
    run, cfg = Run(args.run), steps.transfer_config(values)
    out = args.out or run.block_path(args.block) / args.task
    if scores := steps.transfer(run, args.block, cfg, out):
        shown = {name: f"{scores[key]:.2f}" for key, name in METRIC_NAMES.items() if key in scores}
        table = Table(*shown, box=box.SIMPLE_HEAD)
        table.add_row(*shown.values())
        rich.print(table)
        images = scores["data"]["val_images"]
        log.info("In percent (%s), on %d held-out images.", scores["definition"], images)
        log.info("Wrote metrics.json and report.html in %s", out)

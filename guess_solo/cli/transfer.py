"""What `guess-solo transfer` calls and prints."""

import logging
from argparse import Namespace

import rich
from rich import box
from rich.table import Table

from guess_solo.classify.adapt.finetuning import finetuning_config
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import Model
from guess_solo.classify.scoring import Scoring, classifiers_labels
from guess_solo.cli.evaluate import show
from guess_solo.cli.parser import paths
from guess_solo.config.data import Data
from guess_solo.config.hardware import keep_freed_memory
from guess_solo.config.overrides import overridden
from guess_solo.data.sources.given import data_of
from guess_solo.detection.config import DEFAULT_FOLDERS, METRIC_NAMES
from guess_solo.errors import require_extra
from guess_solo.evaluation.splits import can_be_scored
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import is_rank_zero, quieten
from guess_solo.training.ensemble import pretrain

log = logging.getLogger("guess_solo")


def transfer(args: Namespace) -> None:
    quieten()
    (_classification if args.task == "classification" else _objects)(args)


def _classification(args: Namespace) -> None:
    source = Run.open(args.run)
    if args.data:
        labels: Data | None = data_of(
            paths(args.data), source.config.data.file_channels, args.overrides
        )
    else:
        start = LoadedRun(source, takes_unfinished=True)
        stored = start.stored_classifier(is_needed=not start.cfg.data.is_published)
        labels = classifiers_labels(start, stored)
    out = Run(args.out or source.block_path(args.block) / args.task)
    cfg = finetuning_config(source, args.block, labels, out, args.overrides)
    keep_freed_memory(cfg)
    pretrain(cfg)
    if not is_rank_zero():
        return
    keys = [f"accelerator={cfg.accelerator}", f"data.unreadable={cfg.data.unreadable}"]
    loaded = LoadedRun(out, keys)
    if not out.classifier_path.exists():
        Model(loaded).fit()
    if can_be_scored(cfg.data):
        show(report := Scoring(loaded).report())
        out.write_evaluation(out.evaluation_path, report)
    log.info("The model is %s, which predict and export take as RUN.", out.path)


def _objects(args: Namespace) -> None:
    require_extra("detection", "pycocotools")
    from guess_solo.detection import transfer as steps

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

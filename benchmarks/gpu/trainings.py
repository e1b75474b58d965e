"""The stages that train and score: rows of Table 1 at the `gpu` scale, and the recipe's search."""

import itertools
import json
import statistics
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu.call import ROOT, Call, CsvFile, OutOfTime, slug
from benchmarks.gpu.epochs import EpochTimes
from guess_solo.config.hardware import keep_freed_memory
from guess_solo.config.schema import Config
from guess_solo.data.splits import Splits
from guess_solo.errors import InputError, NotFinite
from guess_solo.evaluation.scores import score_protocols
from guess_solo.evaluation.splits import protocol_logits_of
from guess_solo.experiments.data_sets import DataSet, find_data_set
from guess_solo.experiments.recipes import row_config
from guess_solo.experiments.request import Request
from guess_solo.experiments.spec import Experiment, load_experiment, load_scale
from guess_solo.features.encoder import encoder_for
from guess_solo.runs.checkpoints import load_backbone, training_state
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import has_taken_all_steps, pl
from guess_solo.training.block import train_block
from guess_solo.training.continuing import check_continuable
from guess_solo.training.images import load_images
from guess_solo.training.saving import BlockCheckpointer
from guess_solo.training.timetables import Timetable

SHOWN = (
    "row",
    "images",
    "seed",
    "linear",
    "knn",
    "train_seconds",
    "epoch_seconds",
    "chores_percent",
)
CANDIDATES = Path(__file__).with_name("candidates.yaml")


def train_table_row(label: str, call: Call, table: CsvFile) -> None:
    _measure_rows(load_experiment("table1"), [label], call, table)


def search(call: Call, table: CsvFile) -> None:
    """Each candidate is scored on a part of the training images, and never on the test images."""
    experiment = load_experiment(str(CANDIDATES))
    _measure_rows(experiment, call.chosen(list(experiment.parts[0].rows)), call, table)


def _measure_rows(experiment: Experiment, labels: list[str], call: Call, table: CsvFile) -> None:
    source = find_data_set(call.dataset, Path("datasets"))
    source = source.validating(experiment.validation) if experiment.validation else source
    images: Splits | None = None
    for label in labels:
        name = Path(call.dataset.rpartition("=")[2]).name
        key = {"row": label, "images": name, "seed": call.seed, "changes": call.changes}
        if table.has(key):
            continue
        call.check_time()
        cfg = _config(experiment, label, source, call)
        cfg.name = slug(" ".join([table.path.stem, *map(str, key.values())]))[:200]
        images = images or load_images(cfg)  # They are read once, for all rows and their scoring.
        try:
            _train(cfg, images, call)
            table.put(key, epochs=cfg.max_epochs, **_scores(cfg, images), **_times(cfg))
        except NotFinite as error:
            if not experiment.validation:
                table.put(key, failure=str(error))
            else:  # For a candidate, that is a result.
                table.put(key, linear="diverged")


def _config(experiment: Experiment, label: str, source: DataSet, call: Call) -> Config:
    [part], runs = experiment.parts, call.out / "runs"
    row = part.rows[label]
    if row.recipe and (ROOT / row.recipe).is_file():
        row = row.model_copy(update={"recipe": str(ROOT / row.recipe)})
    request = Request(experiment.title, "gpu", runs, runs, overrides=call.keys)
    cfg = row_config(row, source, part, part.epochs[0], load_scale("gpu", experiment), request)
    cfg.seed, cfg.enable_progress_bar = call.seed, False
    return cfg


class AfterTheDeadline(Timetable):
    def __init__(self, deadline: float) -> None:
        super().__init__()
        self.deadline = deadline
        self.asked: list[float] = []

    def is_due(self, epochs_done: int, now: float) -> bool:
        self.asked.append(now)
        return time.time() > self.deadline


class Pause(BlockCheckpointer):
    """Ends a training with a checkpoint, after the first epoch that ends past the deadline."""

    timetable: AfterTheDeadline
    has_saved = False

    def __init__(self, path: Path, deadline: float) -> None:
        super().__init__(path, AfterTheDeadline(deadline))
        self.autoencoder_epochs: list[float] = []

    def save(self, trainer: pl.Trainer) -> None:
        if time.time() <= self.timetable.deadline or has_taken_all_steps(trainer):
            return  # The usual checkpointer has the end of each phase.
        super().save(trainer)
        self.has_saved = True
        if not trainer.global_step:
            raise OutOfTime

    def is_due(self, trainer: pl.Trainer, epochs_done: int) -> bool:
        is_due = super().is_due(trainer, epochs_done)
        if not trainer.global_step:
            ends = itertools.pairwise(self.timetable.asked)
            self.autoencoder_epochs = [later - earlier for earlier, later in ends]
        return is_due

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self.has_saved:  # Only now has Lightning logged the last epoch.
            super().on_train_epoch_start(trainer, pl_module)
            raise OutOfTime


def _train(cfg: Config, images: Splits, call: Call) -> None:
    run = Run.of(cfg)
    check_continuable(run, cfg)
    if run.is_finished(0):
        return
    run.write_config(cfg)
    keep_freed_memory(cfg)
    times, pause = EpochTimes(), Pause(run.checkpoint_path(0), call.deadline)
    try:
        train_block(cfg, 0, images, run.path.with_name("autoencoders"), [times, pause])
    finally:
        record = {
            "epochs": times.without_chores(),
            "autoencoder_epochs": pause.autoencoder_epochs,
            "chores": times.marks[-1][1] if times.marks else 0,
            "is_compiled": bool(times.marks) and times.fast_path.compiler.is_on,
        }
        with _times_path(cfg).open("a") as file:
            print(json.dumps(record), file=file)


def _times_path(cfg: Config) -> Path:
    """It has a line for each call that has trained the run."""
    return Run.of(cfg).path / "times.jsonl"


def _times(cfg: Config) -> dict[str, Any]:
    calls = [json.loads(line) for line in _times_path(cfg).read_text().splitlines()]
    seconds = training_state(Run.of(cfg).checkpoint_path(0)).seconds

    def usual(name: str) -> float | str:
        epochs = [epoch for record in calls for epoch in record[name]]
        return round(statistics.median(epochs), 3) if epochs else ""

    return {
        "train_seconds": round(seconds, 1),
        "epoch_seconds": usual("epochs"),
        "autoencoder_epoch_seconds": usual("autoencoder_epochs"),
        "chores_percent": round(100 * sum(record["chores"] for record in calls) / seconds, 1),
        "is_compiled": any(record["is_compiled"] for record in calls),
        "calls": len(calls),
    }


def _scores(cfg: Config, images: Splits) -> dict[str, float]:
    train, held_out = images
    if held_out is None:
        raise InputError("The data set has no held-out images.")
    encoder = encoder_for(cfg, [load_backbone(Run.of(cfg).checkpoint_path(0))], cfg.data.centre)
    logits = protocol_logits_of(encoder, train.labelled(), held_out, cfg.evaluation)
    scores = score_protocols([logits], torch.from_numpy(held_out.labels))
    return {name: round(scores[name]["vote"], 2) for name in ("linear", "knn")}

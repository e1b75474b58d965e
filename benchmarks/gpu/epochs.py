"""Times the first epochs of one of our recipes, on noise of CIFAR-10's size.

It reads one order of `speed.py` from its input, and prints its figures as JSON.
"""

import itertools
import json
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.race import now
from benchmarks.workload import small_images
from guess_solo.config.hardware import choose_device, keep_freed_memory
from guess_solo.messages import print_messages
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import pl, quieten
from guess_solo.training.block import prepare_block
from guess_solo.training.configuring import load_config
from guess_solo.training.fast_path import FastPath
from guess_solo.training.timetables import Chore, count_chores
from guess_solo.training.trainer import create_trainer

IMAGES, HELD_OUT = 50_000, 10_000


class EpochTimes(pl.Callback):
    """Each epoch's whole time, from its start to the next one's, and the chores' part of that."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, float]] = []

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self.chores = [callback for callback in trainer.callbacks if isinstance(callback, Chore)]
        [self.fast_path] = [own for own in trainer.callbacks if isinstance(own, FastPath)]
        self.marks.append((now(), sum(sum(chore.timetable.durations) for chore in self.chores)))

    on_train_end = on_train_epoch_start

    def without_chores(self) -> list[float]:
        busy = [time - chores for time, chores in self.marks]
        return [later - earlier for earlier, later in itertools.pairwise(busy)]

    def chores_of_a_run(self, epochs: int, epoch_seconds: float) -> float:
        """The seconds that the chores would take in so many epochs, at their measured cost."""
        total = 0.0
        for chore in self.chores:
            if chore.timetable.durations:
                seconds = statistics.median(chore.timetable.durations)
                timetable = replace(chore.timetable)  # Its settings, without its history.
                total += seconds * count_chores(timetable, epochs, epoch_seconds, seconds)
        return total


class StopAfter(pl.Callback):
    """Ends a training early, which until then acts as one of its full length."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.should_stop = trainer.current_epoch + 1 >= self.epochs


def measure(recipe: str, keys: list[str], timed_epochs: int, is_rehearsal: bool) -> dict[str, Any]:
    own = ["method_kwargs.ae_pretrain_epochs=0"] if recipe.startswith("guess") else []
    cfg = load_config(recipe, [*keys, *own, "enable_progress_bar=false"])
    keep_freed_memory(cfg)
    images = small_images(IMAGES), small_images(64 if is_rehearsal else HELD_OUT)
    times = EpochTimes()
    with (
        tempfile.TemporaryDirectory() as folder,
        create_trainer(cfg, Run(Path(folder)), 0, [times, StopAfter(1 + timed_epochs)]) as trainer,
    ):
        trainer.fit(*prepare_block(cfg, 0, images))

    first, *timed = times.without_chores()
    if not timed:
        return {"start_seconds": round(first, 1)}
    steps = statistics.median(timed)
    chores = times.chores_of_a_run(cfg.max_epochs, steps) / cfg.max_epochs
    is_cuda = choose_device(cfg).type == "cuda"
    return {
        "epoch_seconds": round(steps + chores, 3),
        "chores_percent": round(100 * chores / (steps + chores), 1),
        "is_compiled": times.fast_path.compiler.is_on,
        "start_seconds": round(first, 1),
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1) if is_cuda else "",
    }


if __name__ == "__main__":
    print_messages()
    quieten()
    print(json.dumps(measure(**json.loads(input()))))

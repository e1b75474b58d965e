"""The Lightning trainer, with its logs."""

import contextlib
import logging
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from guess_solo.config.schema import Config, Machine, TrainerFlags
from guess_solo.messages import Progress
from guess_solo.runs.folder import Run
from guess_solo.solo.any_lightning import seed_epoch
from guess_solo.solo.lightning import pl
from guess_solo.training.fast_path import FastPath
from guess_solo.training.launching import RareSigtermChecks, trainer_arguments
from guess_solo.training.monitors import DataWait, FiniteLoss, Geometry, Validation
from guess_solo.training.saving import AtomicWrites, BlockCheckpointer, Snapshots
from guess_solo.training.timetables import Timetables
from guess_solo.training.tracking import Logs, wandb_logger

log = logging.getLogger(__name__)


class EpochSummary(pl.Callback):
    """A line for each epoch and each minute of it, where there is no progress bar."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.progress: Progress | None = None

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.start = time.perf_counter()
        self.losses: list[Any] = []
        self.has_validated = False
        total = trainer.estimated_stepping_batches
        self.progress = self.progress or Progress(trainer.global_step, total)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any
    ) -> None:
        self.losses.append(outputs["loss"])
        if self.progress and self.progress.is_due():
            steps = f"step {len(self.losses)}/{trainer.num_training_batches}"
            log.info(
                "%s, %s%s", self.place(trainer), steps, self.progress.left(trainer.global_step)
            )

    def on_validation_end(self, *_: Any) -> None:
        self.has_validated = True

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        line = f"{self.place(trainer)}: loss {sum(self.losses) / len(self.losses):.4f}"
        accuracy = trainer.callback_metrics.get("val_acc1")
        if self.has_validated and accuracy is not None:
            line += f", online probe {accuracy:.1f}%"
        left = self.progress.left(trainer.global_step) if self.progress else ""
        log.info("%s (%.0f s%s)", line, time.perf_counter() - self.start, left)

    def place(self, trainer: pl.Trainer) -> str:
        return f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"


class EpochSeeds(pl.Callback):
    # Not at the epoch's start: the loader draws a number after that, except on a resume.
    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            seed_epoch(trainer, pl_module.cfg.seed, trainer.current_epoch)


class ResumeAtNextEpoch(pl.Callback):
    """Hides `max_steps` while a checkpoint is read.

    With it, Lightning would go on inside the epoch that has ended, and skip the next one's start.
    """

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.max_steps, trainer.fit_loop.epoch_loop.max_steps = trainer.max_steps, -1

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self.max_steps

    on_fit_end = on_train_start  # A finished training has no start.


def create_trainer(
    cfg: Config, run: Run, block: int, extra: Sequence[pl.Callback] = ()
) -> contextlib.AbstractContextManager[pl.Trainer]:
    """The trainer for the pretraining of one block, as a context manager."""
    timetables = Timetables.of(cfg)
    monitors = [DataWait(), Validation(timetables.validation), Geometry(timetables.monitors)]
    callbacks = [FastPath(cfg), *monitors, *extra]
    if cfg.checkpoint.enabled:
        path, keep_previous = run.checkpoint_path(block), cfg.checkpoint.keep_prev
        callbacks.append(Snapshots(run, block, cfg.checkpoint.snapshots))
        callbacks.append(BlockCheckpointer(path, timetables.checkpoint, keep_previous))
    config = cfg.model_dump(mode="json") | {"block": block}
    logs = Logs(run.block_path(block), cfg.name, f"block-{block}", config)
    flags = cfg.model_dump(include=set(TrainerFlags.model_fields))
    return open_trainer(cfg, logs, EpochSummary(), callbacks, **flags)


@contextlib.contextmanager
def open_trainer(
    cfg: Machine, logs: Logs, summary: EpochSummary, callbacks: Sequence[pl.Callback], **flags: Any
) -> Iterator[pl.Trainer]:
    """Yield the trainer, and close its W&B run afterwards."""
    # Each start writes a new version_<n>: Lightning empties a metrics.csv that it finds.
    loggers: list[Any] = [pl.loggers.CSVLogger(logs.folder, name="logs")]
    if cfg.wandb.enabled:
        loggers.append(wandb_logger(cfg.wandb, logs))

    has_bar = sys.stdout.isatty() if cfg.enable_progress_bar is None else cfg.enable_progress_bar
    usual = [
        ResumeAtNextEpoch(),
        EpochSeeds(),
        RareSigtermChecks(),
        FiniteLoss(),
        pl.callbacks.Timer(),  # Checkpoints carry its total from one start to the next.
        pl.callbacks.LearningRateMonitor("step"),
        pl.callbacks.TQDMProgressBar() if has_bar else summary,
    ]
    machine = trainer_arguments(cfg)
    machine["plugins"].append(AtomicWrites())
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield pl.Trainer(
            **flags,
            **machine,
            logger=loggers,
            callbacks=[*usual, *callbacks],
            default_root_dir=logs.folder,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=has_bar,
            use_distributed_sampler=False,
        )
    except pl.utilities.exceptions.SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None  # Lightning's status would be 0.
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        # Lightning exits, and leaves Ctrl-C switched off. A notebook must outlive both.
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None
    for logger in loggers[1:]:
        logger.experiment.finish()

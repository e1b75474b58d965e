"""The Lightning trainer of one block, with its logs."""

import contextlib
import logging
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from guess_solo.host.lightning import is_rank_zero, pl, seed_epoch
from guess_solo.runs.files import write_text
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import trainer_hardware
from guess_solo.runs.schema import Config, TrainerFlags
from guess_solo.training.monitors import DataWait, FiniteLoss, Geometry
from guess_solo.training.saving import AtomicWrites, BlockCheckpointer

log = logging.getLogger(__name__)


class EpochSummary(pl.Callback):
    """A line for each epoch, where there is no progress bar."""

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.start = time.perf_counter()
        self.losses: list[Any] = []

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any
    ) -> None:
        self.losses.append(outputs["loss"])

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        line = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        line += f": loss {sum(self.losses) / len(self.losses):.4f}"
        if (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0 and (
            accuracy := trainer.callback_metrics.get("val_acc1")
        ):
            line += f", online probe {accuracy:.1f}%"
        log.info("%s (%.0f s)", line, time.perf_counter() - self.start)


class EpochSeeds(pl.Callback):
    # Not at the epoch's start: the loader draws a number after that, except on a resume.
    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            seed_epoch(trainer, trainer.current_epoch)


@contextlib.contextmanager
def create_trainer(
    cfg: Config, run: Run, block: int, extra: Sequence[pl.Callback] = ()
) -> Iterator[pl.Trainer]:
    """Yield the trainer, and close the block's W&B run afterwards."""
    # Each start writes a new version_<n>: Lightning empties a metrics.csv that it finds.
    loggers: list[Any] = [pl.loggers.CSVLogger(run.block_path(block), name="logs")]
    if cfg.wandb.enabled:
        loggers.append(_wandb_logger(cfg, run, block))

    has_bar = sys.stdout.isatty() if cfg.enable_progress_bar is None else cfg.enable_progress_bar
    callbacks: list[pl.Callback] = [
        EpochSeeds(),
        FiniteLoss(),
        DataWait(),
        Geometry(),
        pl.callbacks.Timer(),  # Checkpoints carry its total from one start to the next.
        pl.callbacks.LearningRateMonitor("step"),
        pl.callbacks.TQDMProgressBar() if has_bar else EpochSummary(),
        *extra,
    ]
    if cfg.checkpoint.enabled:
        frequency, keep_previous = cfg.checkpoint.frequency, cfg.checkpoint.keep_prev
        callbacks.append(BlockCheckpointer(run.checkpoint_path(block), frequency, keep_previous))

    yield pl.Trainer(
        **cfg.model_dump(include=set(TrainerFlags.model_fields)),
        **trainer_hardware(cfg),
        logger=loggers,
        callbacks=callbacks,
        plugins=[AtomicWrites()],
        default_root_dir=run.block_path(block),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=has_bar,
        use_distributed_sampler=False,
    )
    for logger in loggers[1:]:
        logger.experiment.finish()


def _wandb_logger(cfg: Config, run: Run, block: int) -> pl.loggers.Logger:
    id_path = run.block_path(block) / "wandb_id"  # So that a resumed block continues its run.
    if is_rank_zero() and not id_path.exists():
        write_text(id_path, secrets.token_hex(8))
    return pl.loggers.WandbLogger(
        name=f"{cfg.name}/block-{block}",
        group=cfg.wandb.group or cfg.name,
        id=id_path.read_text() if is_rank_zero() else None,
        project=cfg.wandb.project,
        entity=cfg.wandb.entity,
        offline=cfg.wandb.offline,
        save_dir=run.block_path(block),
        config=cfg.model_dump(mode="json") | {"block": block},
    )

"""Saves a block's checkpoint so that no kill, full disk or divergence spoils the last one."""

import math
import shutil
from pathlib import Path
from typing import Any

from guess_solo.errors import Diverged
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.files import replacing
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import CENTRE_KEY
from guess_solo.solo.lightning import pl


class AtomicWrites(pl.plugins.TorchCheckpointIO):
    """Writes checkpoints atomically, which Lightning's own writer does not."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_plain(checkpoint, Path(path))


class BlockCheckpointer(pl.Callback):
    """Saves to one path every `frequency` epochs, and after the last."""

    def __init__(self, path: Path, frequency: int, keep_previous: bool) -> None:
        self.path, self.frequency, self.keep_previous = path, frequency, keep_previous

    def save(self, trainer: pl.Trainer) -> None:
        weights = trainer.lightning_module.state_dict().values()
        if not trainer.strategy.reduce_boolean_decision(all(w.isfinite().all() for w in weights)):
            raise Diverged(f"The weights are not finite in epoch {trainer.current_epoch + 1}.")
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # Lightning hands over an epoch's figures after its checkpoint, and would buffer them.
        for logger in trainer.loggers:
            logger.save()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        is_last = trainer.global_step >= trainer.estimated_stepping_batches
        if is_last or (trainer.current_epoch + 1) % self.frequency == 0:
            self.save(trainer)
            if self.keep_previous and trainer.is_global_zero:
                with replacing(self.path.with_stem(f"epoch-{trainer.current_epoch}")) as draft:
                    shutil.copyfile(self.path, draft)


class Snapshots(pl.Callback):
    """Keeps the backbone after `count` evenly spaced epochs, the last aside, for the report."""

    def __init__(self, run: Run, block: int, count: int) -> None:
        self.run, self.block, self.count = run, block, count

    def on_train_epoch_end(self, trainer: Any, pl_module: pl.LightningModule) -> None:
        done, parts = trainer.current_epoch + 1, self.count + 1
        due = {math.ceil(trainer.max_epochs * k / parts) for k in range(1, parts)}
        if done in due - {trainer.max_epochs} and trainer.is_global_zero:
            state = pl_module.state_dict()
            kept = {k: v for k, v in state.items() if k.startswith(("backbone.", CENTRE_KEY))}
            write_plain({"state_dict": kept}, self.run.snapshot_path(self.block, done))

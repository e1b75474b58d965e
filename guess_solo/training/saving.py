"""Saves a block's checkpoint so that no kill, full disk or divergence spoils the last one."""

import shutil
from pathlib import Path
from typing import Any

from guess_solo.errors import Diverged
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.files import replacing
from guess_solo.solo.lightning import pl


class AtomicWrites(pl.plugins.TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, so it is not atomic."""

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

"""Saves a block's checkpoint so that no kill, full disk or divergence spoils the last one."""

import copy
import math
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from guess_solo.callbacks import tensors_in
from guess_solo.errors import Diverged
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.files import replacing
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import CENTRE_KEY
from guess_solo.solo.lightning import has_taken_all_steps, pl
from guess_solo.training.timetables import Chore, Timetable


class AtomicWrites(pl.plugins.TorchCheckpointIO):
    """Writes a checkpoint while training goes on, and atomically, unlike Lightning's own."""

    def __init__(self) -> None:
        self.writing: Future[None] | None = None
        self.write_seconds = math.inf
        """Of the last write, if this rank has finished one."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        self.wait()
        thread = ThreadPoolExecutor(1)
        self.writing = thread.submit(self._write, _copy_on_the_host(checkpoint), Path(path))
        thread.shutdown(wait=False)

    def _write(self, checkpoint: dict[str, Any], path: Path) -> None:
        start = time.monotonic()
        write_plain(checkpoint, path)
        self.write_seconds = time.monotonic() - start

    def wait(self) -> None:
        """Return once the last checkpoint is on the disk, or raise what kept it from there."""
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def raise_if_failed(self) -> None:
        if self.writing and self.writing.done():
            self.wait()

    teardown = wait  # Lightning calls it however a training ends.


def _copy_on_the_host(checkpoint: dict[str, Any]) -> dict[str, Any]:
    copies = {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in tensors_in(checkpoint)}
    return copy.deepcopy(checkpoint, memo=copies)


class BlockCheckpointer(Chore):
    """Saves to one path when its timetable says so, and after the last epoch."""

    def __init__(self, path: Path, timetable: Timetable, keep_previous: bool = False) -> None:
        super().__init__(timetable)
        self.path, self.keep_previous = path, keep_previous

    def is_due(self, trainer: Any, epochs_done: int) -> bool:
        self.timetable.background_seconds = trainer.strategy.checkpoint_io.write_seconds
        return super().is_due(trainer, epochs_done)

    def save(self, trainer: pl.Trainer) -> None:
        self.begin()
        weights = trainer.lightning_module.state_dict().values()
        if not trainer.strategy.reduce_boolean_decision(all(w.isfinite().all() for w in weights)):
            raise Diverged(f"The weights are not finite in epoch {trainer.current_epoch + 1}.")
        trainer.save_checkpoint(self.path, weights_only=False)
        self.end()

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # Lightning hands over an epoch's figures after its checkpoint, and would buffer them.
        for logger in trainer.loggers:
            logger.save()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        trainer.strategy.checkpoint_io.raise_if_failed()

    def on_train_epoch_end(self, trainer: Any, pl_module: pl.LightningModule) -> None:
        is_last = has_taken_all_steps(trainer)
        if not (is_last or self.is_due(trainer, trainer.current_epoch + 1)):
            return
        self.save(trainer)
        if is_last or self.keep_previous:
            trainer.strategy.checkpoint_io.wait()
            trainer.strategy.barrier()  # Other ranks may go on to read it.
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

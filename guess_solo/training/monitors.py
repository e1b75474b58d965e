"""Callbacks that tell whether a block is learning."""

import logging
import math
import sys
import time
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.errors import Diverged
from guess_solo.losses.correlation import off_diagonal_rms
from guess_solo.solo.lightning import has_taken_all_steps, pl
from guess_solo.training.timetables import Chore, EveryFewEpochs

log = logging.getLogger(__name__)

COLLAPSED_RANK_SHARE = 0.05
COLLAPSED_SPREAD = 0.01
STARVED_SHARE = 0.5
STARVED_SECONDS = 10
NEVER = sys.maxsize


def effective_rank(features: Tensor) -> float:
    """The exponential of the entropy of the centred features' singular values. 0 if all agree."""
    values = torch.linalg.svdvals(features - features.mean(dim=0))
    return math.exp(torch.special.entr(values / values.sum()).sum()) if values.any() else 0.0


def spread(features: Tensor) -> float:
    """The RMS distance of the features' directions from their mean: 0 to 1."""
    return math.sqrt(F.normalize(features).var(dim=0, correction=0).sum())


class FiniteLoss(pl.Callback):
    """Stops at the next logging step or epoch's end, so that no other step waits for the device."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.faults = torch.zeros((), device=pl_module.device)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, *_: Any) -> None:
        self.faults += ~outputs["loss"].isfinite()
        if trainer.global_step % trainer.log_every_n_steps == 0:
            self._check(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._check(trainer)

    def _check(self, trainer: pl.Trainer) -> None:
        if trainer.strategy.reduce_boolean_decision(bool(self.faults), all=False):
            raise Diverged(f"The loss is not finite in epoch {trainer.current_epoch + 1}.")


class Validation(Chore):
    """Tells Lightning, at each epoch's last step, whether to validate after it."""

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.check_val_every_n_epoch = NEVER

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx + 1 < trainer.num_training_batches:
            return
        steps_an_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        is_last = trainer.global_step + steps_an_epoch > trainer.estimated_stepping_batches
        is_counted = isinstance(self.timetable, EveryFewEpochs)  # Lightning's key adds no last one.
        if self.is_due(trainer, trainer.current_epoch + 1) or (is_last and not is_counted):
            trainer.check_val_every_n_epoch = 1

    def on_validation_start(self, *_: Any) -> None:
        self.begin()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not trainer.sanity_checking:
            self.end()


class Geometry(Chore):
    """Logs ranks, the features' spread and the target's size, on an epoch's last batch."""

    has_warned = False

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if pl_module.last_features is None:  # A user's step need not run solo-learn's.
            return
        if has_taken_all_steps(trainer) or self.is_due(trainer, trainer.current_epoch + 1):
            self.begin()
            self._measure(pl_module)
            self.end()

    def _measure(self, pl_module: Any) -> None:
        features = pl_module.last_features.cpu().double()
        rank, width = effective_rank(features), spread(features)
        metrics = {"train_effective_rank": rank, "train_feature_spread": width}
        if (projections := pl_module.last_projections) is not None:
            metrics["train_projector_rank"] = effective_rank(projections.cpu().double())
        if (target := pl_module.last_target) is not None:
            metrics["train_target_rms"] = float(off_diagonal_rms(target))
        pl_module.log_dict(metrics, sync_dist=True)

        possible = min(len(features) - 1, features.shape[1])
        is_collapsed = rank < COLLAPSED_RANK_SHARE * possible or width < COLLAPSED_SPREAD
        if is_collapsed and not self.has_warned:
            self.has_warned = True
            log.warning(
                "The features have collapsed: unlike images get nearly the same ones (effective "
                "rank %.1f of %d, spread %.3f). If that lasts, lower optimizer.lr.",
                *(rank, possible, width),
            )


class DataWait(pl.Callback):
    """Logs the share of an epoch that passes between its steps."""

    has_warned = False

    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = self.last_step = time.perf_counter()
        self.waited = 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self.waited += time.perf_counter() - self.last_step

    def on_train_batch_end(self, *_: Any) -> None:
        self.last_step = time.perf_counter()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        share = self.waited / (self.last_step - self.start)
        pl_module.log("train_data_wait", share, sync_dist=True)
        if share > STARVED_SHARE and self.waited > STARVED_SECONDS and not self.has_warned:
            self.has_warned = True
            log.warning(
                "Training waited for images %.0f%% of the time. Raise data.num_workers, "
                "or store the images smaller or on a faster disk.",
                100 * share,
            )

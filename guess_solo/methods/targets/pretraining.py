"""The callback that pretrains a method's autoencoder before its first step."""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm.auto import tqdm

from guess_solo.errors import Diverged
from guess_solo.losses.reconstruction import reconstruction_error
from guess_solo.messages import Progress
from guess_solo.optim.optimizers import create_optimizer
from guess_solo.solo.lightning import pl, seed_epoch

if TYPE_CHECKING:
    from guess_solo.methods.targets.autoencoders import Autoencoders

log = logging.getLogger(__name__)

WEIGHT_DECAY = 1e-6
EPOCH_OFFSET = 1_000_000
"""Added to the sampler's epoch, so that the main phase does not see the same views again."""


@runtime_checkable
class Checkpointer(Protocol):
    """solo-learn's checkpoint callback, or ours."""

    frequency: int

    def save(self, trainer: pl.Trainer) -> None: ...


class AutoencoderPretraining(pl.Callback):
    """Trains the first of the autoencoders with Adam, on the trainer's data, precision and ranks.

    Its progress is part of the run's checkpoints, so a resumed run continues or skips it.
    """

    def __init__(self, autoencoders: "Autoencoders") -> None:
        self.autoencoders, self.schedule = autoencoders, autoencoders.schedule
        self.epochs, self.lr = autoencoders.options.ae_pretrain_epochs, autoencoders.options.ae_lr
        self.state: dict[str, Any] = {"epochs_done": 0, "finished": False}

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state = state_dict

    def deciding_values(self) -> list[Any]:
        """Beside the views and the initial weights, all that decides the pretrained ones."""
        return [self.epochs, self.lr, self.autoencoders.options.vae_kl_weight, str(self.schedule)]

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if not self.state["finished"]:
            self._pretrain(trainer, pl_module)
        if not self.autoencoders.learns:
            # Checkpoints keep the decoder. Its few buffers stay, because DDP broadcasts them.
            for autoencoder in self.autoencoders.all:
                for parameter in autoencoder.decoder.parameters():
                    parameter.data = parameter.data.cpu()

    def on_train_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        _share_buffers(trainer, self.autoencoders)

    def _pretrain(self, trainer: pl.Trainer, method: Any) -> None:
        first, *others = self.autoencoders.all
        self._fit(trainer, first.requires_grad_(True).train())
        self.autoencoders.requires_grad_(self.autoencoders.learns).train().zero_grad()
        _share_buffers(trainer, first)
        for other in others:
            other.load_state_dict(first.state_dict())

        with torch.no_grad(), trainer.precision_plugin.forward_context():
            method.after_pretraining(_views(trainer, self.epochs))
        self.state = {"epochs_done": self.epochs, "finished": True}
        for checkpointer in _checkpointers(trainer):
            checkpointer.save(trainer)

    def _fit(self, trainer: pl.Trainer, autoencoder: nn.Module) -> None:
        device, batches = trainer.strategy.root_device, int(trainer.num_training_batches)
        model = autoencoder
        if trainer.world_size > 1:
            model = DistributedDataParallel(model, [device] if device.type == "cuda" else None)
        groups = [{"params": model.parameters()}]
        optimizer = create_optimizer(
            "adam", groups, False, may_fuse=True, lr=self.lr, weight_decay=WEIGHT_DECAY
        )
        needs_scaling = getattr(trainer.precision_plugin, "scaler", None) is not None
        scaler = torch.amp.GradScaler(device.type, enabled=needs_scaling)
        if "optimizer" in self.state:
            optimizer.load_state_dict(self.state["optimizer"])

        bar = trainer.progress_bar_callback
        progress = tqdm(
            desc="Autoencoder",
            total=self.epochs * batches,
            initial=self.state["epochs_done"] * batches,
            disable=not (bar and getattr(bar, "is_enabled", True) and trainer.is_global_zero),
            leave=False,
        )
        pace = Progress(self.state["epochs_done"] * batches, self.epochs * batches)
        with progress:
            for epoch in range(self.state["epochs_done"], self.epochs):
                total = torch.zeros((), device=device)
                for step, views in enumerate(_views(trainer, epoch), start=epoch * batches):
                    rate = self.schedule.rate(self.lr, step, batches, self.epochs * batches)
                    optimizer.param_groups[0]["lr"] = rate
                    total += _step(trainer, model, optimizer, scaler, torch.cat(views))
                    progress.update()
                    if progress.disable and trainer.is_global_zero and pace.is_due():
                        place = epoch + 1, self.epochs, step % batches + 1, batches
                        left = pace.left(step + 1)
                        log.info("Autoencoder epoch %d/%d, step %d/%d%s", *place, left)
                progress.clear()
                self.state |= {"epochs_done": epoch + 1, "optimizer": optimizer.state_dict()}
                loss = float(trainer.strategy.reduce(total)) / batches
                self._end_epoch(trainer, loss, pace.left((epoch + 1) * batches))

    def _end_epoch(self, trainer: pl.Trainer, loss: float, left: str) -> None:
        done = self.state["epochs_done"]
        if not math.isfinite(loss):
            raise Diverged(f"The autoencoder's loss is not finite in epoch {done}.")
        if trainer.is_global_zero:
            log.info("Autoencoder epoch %d/%d: loss %.4f%s", done, self.epochs, loss, left)
        for logger in trainer.loggers:
            metrics = {"ae_pretrain_epoch": done - 1, "ae_pretrain_loss": loss}
            logger.log_metrics(metrics, step=done * int(trainer.num_training_batches) - 1)
            logger.save()
        for checkpointer in _checkpointers(trainer):
            if done % checkpointer.frequency == 0 and done < self.epochs:
                checkpointer.save(trainer)


def _step(
    trainer: pl.Trainer,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.amp.GradScaler,
    images: Tensor,
) -> Tensor:
    with trainer.precision_plugin.forward_context():
        encoding, output = model(images)
        loss = reconstruction_error(output, images) + encoding.penalty
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    return loss.detach()


def _views(trainer: pl.Trainer, epoch: int) -> Iterator[list[Tensor]]:
    """One epoch of the trainer's views, on its device."""
    loader: Any = trainer.train_dataloader
    if hasattr(getattr(loader, "sampler", None), "set_epoch"):
        loader.sampler.set_epoch(EPOCH_OFFSET + epoch)
    seed_epoch(trainer, EPOCH_OFFSET + epoch)
    for _, views, _ in itertools.islice(loader, int(trainer.num_training_batches)):
        if trainer.received_sigterm:  # Lightning only notes the signal, for its own loop to act on.
            raise pl.utilities.exceptions.SIGTERMException
        yield trainer.strategy.batch_to_device(trainer.precision_plugin.convert_input(views))


def _checkpointers(trainer: Any) -> list[Checkpointer]:
    return [callback for callback in trainer.callbacks if isinstance(callback, Checkpointer)]


def _share_buffers(trainer: pl.Trainer, module: nn.Module) -> None:
    """Give every rank the first one's BatchNorm statistics. Only GPUs keep them in step."""
    if trainer.world_size > 1:
        for buffer in module.buffers():
            torch.distributed.broadcast(buffer, src=0)

"""The Lightning callback that pretrains an autoencoder before a module's first step."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm.auto import tqdm

from guess_solo.compiling import Compiler
from guess_solo.config.schedule import Schedule
from guess_solo.errors import Diverged, InputError
from guess_solo.losses.reconstruction import reconstruction_error
from guess_solo.messages import Progress
from guess_solo.models.modes import in_mode
from guess_solo.optim.optimizers import create_optimizer
from guess_solo.solo.any_lightning import (
    Callback,
    LightningModule,
    Trainer,
    model_checkpoints,
    restart_loaders,
    save_last,
    seed_epoch,
    training_batches,
)

__all__ = ["AutoencoderPretraining"]

log = logging.getLogger(__name__)

WEIGHT_DECAY = 1e-6
EPOCH_OFFSET = 1_000_000
"""Added to the sampler's epoch, so that the main phase does not see the same views again."""
CHECKPOINT_NAME = "autoencoder-pretraining.ckpt"
"""The file to resume from, under a `ModelCheckpoint` that keeps no `last.ckpt`."""

Loss = Callable[[Any, Tensor], Tensor]
"""Takes the autoencoder's output and the images that went in, and returns the loss."""
Finish = Callable[[Any, Iterable[list[Tensor]]], None]
"""Takes the LightningModule, and one more pass over the batches' views."""


@runtime_checkable
class SoloCheckpointer(Protocol):
    frequency: int

    def save(self, trainer: Trainer) -> None: ...


@runtime_checkable
class OurCheckpointer(Protocol):
    def is_due(self, trainer: Trainer, epochs_done: int) -> bool: ...

    def save(self, trainer: Trainer) -> None: ...


class AutoencoderPretraining(Callback):
    """Trains an autoencoder with Adam, on the trainer's batches, precision and ranks.

    Its progress is part of the trainer's checkpoints, so a resumed run continues or skips it.

    Args:
        autoencoder: A module that returns the reconstruction of its input, alone or in a tuple or
            a dict. If all its parameters are frozen, it is trained and then frozen again.
        epochs: Passes over the training loader.
        lr: Adam's rate.
        loss: In place of the mean squared error: `loss(output, images)`.
        schedule: In place of a linear warm-up over 2% of the steps.
        on_finish: Called without gradients on every rank, once the autoencoder is trained.
        name: Tells it from a second such callback in the trainer's checkpoints.
    """

    def __init__(
        self,
        autoencoder: nn.Module,
        epochs: int,
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        schedule: Schedule | None = None,
        on_finish: Finish | None = None,
        name: str = "",
    ) -> None:
        if not isinstance(autoencoder, nn.Module) or not list(autoencoder.parameters()):
            raise InputError("The autoencoder must be a torch module with parameters.")
        if not isinstance(epochs, int) or epochs < 0 or not lr > 0:
            raise InputError(f"Expected whole epochs from 0 and a rate above 0: {epochs}, {lr}.")
        self.autoencoder, self.epochs, self.lr = autoencoder, epochs, lr
        self.loss = loss or mean_squared_error
        self.schedule = schedule or Schedule()
        self.on_finish, self.name = on_finish, name
        self.state: dict[str, Any] = {"epochs_done": 0, "finished": False}
        self.compiler = Compiler()
        """It compiles nothing. Our own trainer puts another in its place."""
        self._is_in_module = True

    @property
    def state_key(self) -> str:
        return f"AutoencoderPretraining {self.name}".rstrip()

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        if [callback.state_key for callback in trainer.callbacks].count(self.state_key) > 1:
            raise InputError("There are two AutoencoderPretraining callbacks. Give yours a name=.")
        if trainer.fast_dev_run:
            self.epochs = min(self.epochs, 1)
        own = set(pl_module.parameters())
        self._is_in_module = own.issuperset(self.autoencoder.parameters())

    def state_dict(self) -> dict[str, Any]:
        """The progress, and the weights too unless the LightningModule saves them."""
        if self._is_in_module:
            return self.state
        return self.state | {"weights": self.autoencoder.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state = dict(state_dict)
        if weights := self.state.pop("weights", None):
            self.autoencoder.load_state_dict(weights)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._is_in_module:
            trainer.precision_plugin.convert_module(self.autoencoder).to(pl_module.device)
            _unshare(self.autoencoder)
        if self.state["finished"]:
            return
        _check_trainer(trainer)
        # The main phase then draws the random numbers that it would without this callback.
        seed, device = torch.initial_seed(), pl_module.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            with in_mode([self.autoencoder], training=True), _unfrozen(self.autoencoder):
                self._fit(trainer, seed)
            share_buffers(trainer, self.autoencoder)
            if self.on_finish:
                with torch.no_grad(), trainer.precision_plugin.forward_context():
                    self.on_finish(pl_module, _views(trainer, seed, self.epochs))
            restart_loaders(trainer)
        self.state = {"epochs_done": self.epochs, "finished": True}
        self._save(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _remove_superseded_checkpoints(trainer)

    on_train_end = on_train_epoch_start

    def _fit(self, trainer: Trainer, seed: int) -> None:
        device, batches = trainer.strategy.root_device, trainer.num_training_batches
        model: nn.Module = _Objective(self.autoencoder, self.loss, self.compiler)
        if isinstance(trainer.model, DistributedDataParallel):
            model = DistributedDataParallel(
                model,
                device_ids=[device] if device.type == "cuda" else None,
                find_unused_parameters=trainer.model.find_unused_parameters,
            )
        groups = [{"params": model.parameters()}]
        optimizer = create_optimizer(
            "adam", groups, False, may_fuse=True, lr=self.lr, weight_decay=WEIGHT_DECAY
        )
        needs_scaling = getattr(trainer.precision_plugin, "scaler", None) is not None
        scaler = torch.amp.GradScaler(device.type, enabled=needs_scaling)
        if "optimizer" in self.state:
            optimizer.load_state_dict(self.state["optimizer"])
        if self.state.get("scaler"):
            scaler.load_state_dict(self.state["scaler"])

        first = self.state["epochs_done"]
        with _Display(trainer, first, self.epochs) as display:
            for epoch in range(first, self.epochs):
                total, steps = torch.zeros((), device=device), 0
                for views in _views(trainer, seed, epoch):
                    optimizer.param_groups[0]["lr"] = self._rate(epoch, steps, batches)
                    self.compiler.begin_step(trainer, (self.epochs - epoch) * batches - steps)
                    total += _step(trainer, model, optimizer, scaler, torch.cat(views))
                    steps += 1
                    display.step(epoch, steps)
                if not steps:
                    raise InputError(f"The loader gave no batch in its pass number {epoch + 1}.")
                loss = float(trainer.strategy.reduce(total)) / steps
                if not math.isfinite(loss):
                    raise Diverged(f"The autoencoder's loss is not finite in epoch {epoch + 1}.")
                display.end_epoch(epoch, steps, loss)
                self.state |= {
                    "epochs_done": epoch + 1,
                    "optimizer": optimizer.state_dict(),
                    "scaler": scaler.state_dict(),
                }
                if epoch + 1 < self.epochs:
                    self._save(trainer)

    def _rate(self, epoch: int, step: int, batches: float) -> float:
        if math.isinf(batches):  # A schedule needs the number of steps.
            return self.lr
        count = int(batches)
        return self.schedule.rate(self.lr, epoch * count + step, count, self.epochs * count)

    def _save(self, trainer: Any) -> None:
        """Have each of the trainer's checkpoint callbacks save, at its usual interval."""

        is_last, done = self.state["finished"], self.state["epochs_done"]

        def is_due(every: int | None) -> bool:
            return is_last or done % (every or 1) == 0

        for callback in trainer.callbacks:
            if isinstance(callback, OurCheckpointer):
                if callback.is_due(trainer, done) or is_last:
                    callback.save(trainer)
            elif isinstance(callback, SoloCheckpointer) and is_due(callback.frequency):
                callback.save(trainer)
        for callback in model_checkpoints(trainer):
            if trainer.fast_dev_run or not is_due(callback.every_n_epochs):
                continue
            if callback.save_last:
                save_last(callback, trainer)
            elif callback.save_top_k:
                trainer.save_checkpoint(f"{callback.dirpath}/{CHECKPOINT_NAME}", weights_only=False)


class _Objective(nn.Module):
    """The autoencoder with its loss, so that both are compiled as one, inside any DDP."""

    def __init__(self, autoencoder: nn.Module, loss: Loss, compiler: Compiler) -> None:
        super().__init__()
        self.autoencoder, self.compiler = autoencoder, compiler
        # If the loss is a module, `partial` keeps it and its parameters from being registered.
        self.loss = partial(loss)

    def forward(self, images: Tensor) -> Tensor:
        return self.compiler.run(self._loss_on, images)

    def _loss_on(self, images: Tensor) -> Tensor:
        return self.loss(self.autoencoder(images), images)


def mean_squared_error(output: Any, images: Tensor) -> Tensor:
    """L_r, of the one tensor in `output` that has the images' shape."""
    matching = [tensor for tensor in tensors_in(output) if tensor.shape == images.shape]
    if len(matching) != 1:
        raise InputError(
            f"The autoencoder must return one tensor of its input's shape, {tuple(images.shape)}, "
            f"but gave {_shapes_in(output)}. For another kind of output, pass "
            "loss=lambda output, images: ... to AutoencoderPretraining."
        )
    return reconstruction_error(matching[0], images)


def views_in(batch: Any) -> list[Tensor]:
    """A batch's images, or its large views.

    Images are the float tensors with the most dimensions. Of several sizes, the first is taken.
    """
    images = [x for x in tensors_in(batch) if x.is_floating_point() and x.ndim > 1]
    if not images:
        raise InputError(f"A batch needs images as floats, but holds {_shapes_in(batch)}.")
    first = max(images, key=lambda tensor: tensor.ndim)
    return [view for view in images if view.shape == first.shape]


def share_buffers(trainer: Trainer, module: nn.Module) -> None:
    """Give every rank the first one's BatchNorm statistics. Only GPUs keep them in step."""
    if trainer.world_size > 1:
        for buffer in module.buffers():
            torch.distributed.broadcast(buffer, src=0)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif dataclasses.is_dataclass(value):
        yield from tensors_in([getattr(value, field.name) for field in dataclasses.fields(value)])


def _unshare(module: nn.Module) -> None:
    """Give this rank tensors of its own. Ranks that were spawned on a CPU share their memory."""
    for tensor in (*module.parameters(), *module.buffers()):
        if not tensor.is_cuda and tensor.is_shared():
            tensor.data = tensor.data.clone()


def _shapes_in(value: Any) -> str:
    shapes = [f"{tuple(tensor.shape)} of {tensor.dtype}" for tensor in tensors_in(value)]
    return ", ".join(shapes) or "no tensor"


def _views(trainer: Trainer, seed: int, epoch: int) -> Iterator[list[Tensor]]:
    seed_epoch(trainer, seed, EPOCH_OFFSET + epoch)
    for batch in training_batches(trainer, EPOCH_OFFSET + epoch):
        yield views_in(batch)


def _step(
    trainer: Trainer,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.amp.GradScaler,
    images: Tensor,
) -> Tensor:
    with trainer.precision_plugin.forward_context():
        loss = model(images)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    return loss.detach()


def _check_trainer(trainer: Trainer) -> None:
    if trainer.world_size > 1 and not isinstance(trainer.model, DistributedDataParallel):
        raise InputError("On several devices, AutoencoderPretraining needs a DDP strategy.")
    if math.isinf(trainer.num_training_batches) and trainer.max_epochs in (None, -1):
        raise InputError(
            "The loader has no length and may never end. Say how many batches make an epoch, "
            "with Trainer(limit_train_batches=N)."
        )


@contextlib.contextmanager
def _unfrozen(autoencoder: nn.Module) -> Iterator[None]:
    """Let a module that is wholly frozen learn, and afterwards freeze it again."""
    is_frozen = not any(parameter.requires_grad for parameter in autoencoder.parameters())
    if is_frozen:
        autoencoder.requires_grad_(True)
    yield
    autoencoder.zero_grad()
    if is_frozen:
        autoencoder.requires_grad_(False)


def _remove_superseded_checkpoints(trainer: Trainer) -> None:
    for callback in model_checkpoints(trainer):
        if callback.best_model_path and trainer.is_global_zero:
            Path(callback.dirpath, CHECKPOINT_NAME).unlink(missing_ok=True)


class _Display(contextlib.AbstractContextManager["_Display"]):
    """A progress bar if the trainer has one, lines in the log, and the loggers' curve."""

    def __init__(self, trainer: Trainer, first_epoch: int, epochs: int) -> None:
        self.trainer, self.epochs = trainer, epochs
        self.pace = Progress(first_epoch, epochs)
        bar, batches = trainer.progress_bar_callback, trainer.num_training_batches
        has_length = not math.isinf(batches)
        self.bar = tqdm(
            desc="Autoencoder",
            total=epochs * batches if has_length else None,
            initial=first_epoch * batches if has_length else 0,
            disable=not (bar and getattr(bar, "is_enabled", True) and trainer.is_global_zero),
            leave=False,
        )

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def step(self, epoch: int, steps: int) -> None:
        self.bar.update()
        if self.bar.disable and self.trainer.is_global_zero and self.pace.is_due():
            batches = self.trainer.num_training_batches
            left = self.pace.left(epoch + steps / batches)
            log.info(
                "Autoencoder epoch %d/%d, step %d/%s%s",
                *(epoch + 1, self.epochs, steps, batches, left),
            )

    def end_epoch(self, epoch: int, steps: int, loss: float) -> None:
        self.bar.clear()
        if self.trainer.is_global_zero:
            left = self.pace.left(epoch + 1)
            log.info("Autoencoder epoch %d/%d: loss %.4f%s", epoch + 1, self.epochs, loss, left)
        for logger in self.trainer.loggers:
            metrics = {"ae_pretrain_epoch": epoch, "ae_pretrain_loss": loss}
            logger.log_metrics(metrics, step=(epoch + 1) * steps - 1)
            logger.save()

"""Hands a method's step, or its networks, to the compiler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from guess_solo.callbacks import AutoencoderPretraining
from guess_solo.compiling import Compiler
from guess_solo.config.hardware import choose_device, wants_cudnn_tuning
from guess_solo.config.schema import Config
from guess_solo.messages import log
from guess_solo.methods.base import Method
from guess_solo.methods.outside import references
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import BlockModule, HeldLog


def wants_compiling(cfg: Config) -> bool | None:
    """None leaves it to the run's length. A deterministic run must not depend on a clock."""
    if cfg.performance.compile is not None:
        return cfg.performance.compile
    if choose_device(cfg).type != "cuda":
        return False
    if cfg.performance.cuda_graphs:
        return True
    return False if cfg.deterministic else None


def compiles_whole(cfg: Config, model: BlockModule) -> bool:
    """Whether its step is known to be one graph. Another method's may depend on the epoch."""
    return not references(cfg) and (isinstance(model, Method) or cfg.method == "barlow_twins")


class FastPath(pl.Callback):
    """cuDNN's tuning and `torch.compile`, for training steps alone. It leaves no trace after."""

    def __init__(self, cfg: Config) -> None:
        self.cfg, self.compiler = cfg, _compiler_for(cfg)
        self.replaced: list[tuple[nn.Module, str]] = []
        self.tuned_before = torch.backends.cudnn.benchmark

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._tune_cudnn()
        if self.cfg.performance.cuda_graphs and not self.compiler.cuda_graphs:
            log.warning("performance.cuda_graphs has no effect without CUDA.")
        if self.compiler.is_wanted is False:
            return
        for callback in trainer.callbacks:
            if isinstance(callback, AutoencoderPretraining):
                callback.compiler = _compiler_for(self.cfg)
        if compiles_whole(self.cfg, pl_module):
            self._replace(pl_module, "training_step", partial(self._whole_step, pl_module))
            return
        if self.compiler.cuda_graphs:  # A momentum network's weights, for one, move in memory.
            log.warning("CUDA graphs need a step that is compiled whole, so they are left out.")
            self.compiler.cuda_graphs = False
        decoders = [part for name, part in pl_module.named_modules() if name.endswith("decoder")]
        for network in (*pl_module.backbones(), *decoders):
            self._replace(network, "forward", partial(self._forward, trainer, network.forward))

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        steps_left = trainer.estimated_stepping_batches - trainer.global_step
        self.compiler.begin_step(trainer, steps_left * trainer.accumulate_grad_batches)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # Tuning for the smaller last batch would cost more than it saves. But a sanity check comes
        # before the first step, and cuDNN would keep its untuned choices for the training.
        if not trainer.sanity_checking:
            torch.backends.cudnn.benchmark = False

    def on_validation_end(self, *_: Any) -> None:
        self._tune_cudnn()

    def on_fit_end(self, *_: Any) -> None:
        torch.backends.cudnn.benchmark = self.tuned_before
        while self.replaced:
            module, name = self.replaced.pop()
            vars(module).pop(name, None)

    def on_exception(self, *_: Any) -> None:
        self.on_fit_end()

    def _tune_cudnn(self) -> None:
        torch.backends.cudnn.benchmark = wants_cudnn_tuning(self.cfg)

    def _replace(self, module: nn.Module, name: str, function: Callable[..., Any]) -> None:
        vars(module)[name] = function
        self.replaced.append((module, name))

    def _whole_step(self, model: BlockModule, batch: Any, batch_idx: int) -> Any:
        loss, logs = self.compiler.run(step_and_its_logs, model, batch)
        for name, value, args, kwargs in logs:
            model.log(name, value, *args, **kwargs)
        return loss

    def _forward(
        self, trainer: pl.Trainer, forward: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if trainer.training and not torch.compiler.is_compiling():
            return self.compiler.run(forward, *args, **kwargs)
        return forward(*args, **kwargs)


def step_and_its_logs(model: BlockModule, batch: Any) -> tuple[Any, list[HeldLog]]:
    """A training step that returns what it would log, since logging would break the graph."""
    logs: list[HeldLog] = []
    model.held_logs = logs
    # These steps ignore the batch's index, and each new index could compile the graph again.
    loss = type(model).training_step(model, batch, 0)
    model.held_logs = None
    return loss, logs


def _compiler_for(cfg: Config) -> Compiler:
    cuda_graphs = cfg.performance.cuda_graphs and choose_device(cfg).type == "cuda"
    return Compiler(wants_compiling(cfg), cuda_graphs)

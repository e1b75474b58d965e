"""Runs a training step through `torch.compile` where that repays its time."""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from guess_solo.errors import InputError
from guess_solo.messages import duration

log = logging.getLogger(__name__)

COMPILING_SECONDS, SAVED_SHARE = 120, 0.25
"""What compiling is assumed to cost, and the share of a step that it is assumed to save."""
UNTIMED_STEPS, TIMED_STEPS = 3, 10
"""cuDNN tries its algorithms during the first steps."""
HINT = "performance.compile=false switches compiling off."

DYNAMO_SETTINGS = {
    # To overlap communication, DDP would cut the graph into pieces. Both views share the weights,
    # so their gradients are complete only near the end anyway.
    "optimize_ddp": False,
    # torch counts all blocks and runs of a process together, and by default gives up after 8.
    "recompile_limit": 64,
}
AUTOGRAD_SETTINGS = {
    # torch would assume autocast in the backward pass, and round the losses' fp32 gradients.
    "backward_pass_autocast": "off",
    # A failure must come before the step has run, to take it eagerly. torch 2.9 lacks this.
    "force_non_lazy_backward_lowering": True,
}


def repays_compiling(eager_seconds: float) -> bool:
    return SAVED_SHARE * eager_seconds > COMPILING_SECONDS


class Compiler:
    """Compiles one phase of a training: the autoencoder's, or the method's.

    Args:
        is_wanted: None leaves it to the time of the first steps, and the number that are left.
        cuda_graphs: Whether to record the compiled kernels, and launch them all at once.
    """

    def __init__(self, is_wanted: bool | None = False, cuda_graphs: bool = False) -> None:
        self.is_wanted, self.cuda_graphs = is_wanted, cuda_graphs
        self.is_on = False
        self._steps, self._has_other_ranks = 0, False
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    def begin_step(self, trainer: Any, steps_left: float) -> None:
        """Call this on every rank before each step."""
        if self.is_wanted is None:
            self._time_and_decide(trainer, steps_left)
        if self.is_wanted and not self.is_on:
            self._switch_on(trainer)
        if self.is_on and self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.is_on:
            from torch._dynamo.exc import ShortenTraceback, TorchDynamoException  # It loads slowly.

            try:
                return self._run_compiled(function, *args, **kwargs)
            except TorchDynamoException as error:
                # A failure to trace hits all ranks, so all fall back. A failure to build kernels
                # (a ShortenTraceback) may hit one, and the others are already inside the step.
                if self._has_other_ranks and isinstance(error, ShortenTraceback):
                    raise InputError(f"Compiling failed ({_first_line(error)}). {HINT}") from error
                self._give_up(_first_line(error))
            except RuntimeError as error:  # The step has begun, so it cannot be taken again.
                error.add_note(f"The step was compiled. {HINT}")
                raise
        return function(*args, **kwargs)

    def _run_compiled(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        from torch._dynamo import config as dynamo_config
        from torch._functorch import config as autograd_config

        if function not in self._compiled:
            mode = "reduce-overhead" if self.cuda_graphs else "default"
            self._compiled[function] = torch.compile(function, dynamic=False, mode=mode)
        dynamo: Any = dynamo_config
        autograd: Any = autograd_config
        known = {key: value for key, value in AUTOGRAD_SETTINGS.items() if hasattr(autograd, key)}
        with dynamo.patch(DYNAMO_SETTINGS), autograd.patch(known):
            return self._compiled[function](*args, **kwargs)

    def _time_and_decide(self, trainer: Any, steps_left: float) -> None:
        if self._steps == UNTIMED_STEPS:
            self._start = _time_when_idle(trainer.strategy.root_device)
        if self._steps == UNTIMED_STEPS + TIMED_STEPS:
            a_step = (_time_when_idle(trainer.strategy.root_device) - self._start) / TIMED_STEPS
            seconds = a_step * steps_left
            self.is_wanted = trainer.strategy.reduce_boolean_decision(repays_compiling(seconds))
            if not self.is_wanted:
                log.info("About %s of steps are left, too few to compile for.", duration(seconds))
        self._steps += 1

    def _switch_on(self, trainer: Any) -> None:
        log.info("Compiling the training step, which can take minutes.")
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # The losses want fp32.
        self.is_on = True
        if trainer.world_size > 1:
            # A compiler may reorder the calls between ranks, so all must compile or none.
            self.run(_doubled, torch.ones(2, device=trainer.strategy.root_device))
            if not trainer.strategy.reduce_boolean_decision(self.is_on) and self.is_on:
                self._give_up("it fails on another rank")
            self._has_other_ranks = True

    def _give_up(self, reason: str) -> None:
        self.is_wanted = self.is_on = False
        log.warning("Training goes on without torch.compile (%s). %s", reason, HINT)


def _time_when_idle(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.monotonic()


def _doubled(values: torch.Tensor) -> torch.Tensor:
    return 2 * values


def _first_line(error: Exception) -> str:
    cause = getattr(error, "inner_exception", error)
    return f"{type(cause).__name__}: {cause}".partition("\n")[0]

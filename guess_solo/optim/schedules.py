"""Makes an optimiser follow the `scheduler` section."""

from collections.abc import Callable

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from guess_solo.config.schedule import Schedule


def create_scheduler(
    schedule: Schedule, optimizer: Optimizer, steps_per_epoch: int, steps: int
) -> LambdaLR:
    """A per-step scheduler. Groups marked `static_lr`, as SimSiam's predictor is, stay put."""

    def factor(base: float, is_static: bool) -> Callable[[int], float]:
        if is_static or base == 0:
            return lambda step: 1.0
        return lambda step: schedule.rate(base, step, steps_per_epoch, steps) / base

    groups = optimizer.param_groups
    return LambdaLR(optimizer, [factor(g["lr"], g.get("static_lr", False)) for g in groups])

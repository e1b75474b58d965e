"""Learning-rate schedules: the protocol's, the paper's as printed, and solo-learn's."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from guess_solo.config.section import Options

PAPER_EPOCHS = 1000
KEYS = {
    "printed": ("initial_lr", "initial_epochs", "ae_initial_lr", "ae_initial_epochs"),
    "warmup_cosine": ("warmup_epochs", "warmup_start_lr", "min_lr", "interval"),
    "step": ("lr_decay_steps",),
}


class Schedule(Options):
    """The `scheduler` section. Its rates are effective ones: the batch size does not scale them."""

    name: Literal["warmup_constant", "printed", "warmup_cosine", "step", "none"] = "warmup_constant"

    # warmup_constant
    warmup_fraction: Annotated[float, Field(ge=0, le=1)] = 0.02

    # printed
    initial_lr: PositiveFloat = 0.15
    initial_epochs: NonNegativeInt = 20
    ae_initial_lr: PositiveFloat = 0.1
    ae_initial_epochs: NonNegativeInt = 10

    # warmup_cosine
    warmup_epochs: NonNegativeFloat = 10
    warmup_start_lr: NonNegativeFloat = 3e-5
    min_lr: NonNegativeFloat = 0.0
    interval: Literal["step", "epoch"] = "step"

    # step
    lr_decay_steps: list[NonNegativeInt] | None = None

    def rate(self, base: float, step: int, steps_per_epoch: int, steps: int) -> float:
        """The rate at a step, counted from 0, of a group whose configured rate is `base`."""
        epoch = step // steps_per_epoch
        match self.name:
            case "warmup_constant":
                return base * min(1, (step + 1) / max(1, self.warmup_fraction * steps))
            case "printed":
                return self.initial_lr if epoch < self.initial_epochs else base
            case "warmup_cosine" if self.interval == "epoch":
                return self._cosine(base, epoch, self.warmup_epochs, steps / steps_per_epoch)
            case "warmup_cosine":
                return self._cosine(base, step, self.warmup_epochs * steps_per_epoch, steps)
            case "step":
                return base * 0.1 ** sum(epoch >= drop for drop in self.lr_decay_steps or [])
        return base

    def _cosine(self, base: float, now: int, warmup: float, end: float) -> float:
        if now < warmup:
            progress = min(1, now / max(1, warmup - 1))
            return self.warmup_start_lr + (base - self.warmup_start_lr) * progress
        progress = (now - warmup) / max(1, end - warmup)
        return self.min_lr + (base - self.min_lr) * (1 + math.cos(math.pi * progress)) / 2

    def idle_keys(self) -> list[str]:
        """The keys that only other schedules read. The autoencoder's reads `warmup_fraction`."""
        read = {"name", "warmup_fraction", *KEYS.get(self.name, ())}
        return [f"scheduler.{key}" for key in type(self).model_fields if key not in read]

    def describe_overrun(self, epochs: float) -> str:
        """A warning if a run of so many epochs would end before it has left its first rates."""
        if self.name == "warmup_cosine":
            key, length = "warmup_epochs", self.warmup_epochs
        elif self.name == "printed":
            key, length = "initial_epochs", self.initial_epochs
        else:
            return ""
        if length < epochs:
            return ""
        return (
            f"scheduler.{key}={length:g} lasts through the whole run of {epochs:.3g} epoch(s), "
            "so the rest of the schedule is never reached. Lower it."
        )

    def for_autoencoder(self) -> "Schedule":
        """The schedule of the autoencoder's pretraining."""
        if self.name != "printed":
            return Schedule(warmup_fraction=self.warmup_fraction)
        return Schedule(
            name="printed", initial_lr=self.ae_initial_lr, initial_epochs=self.ae_initial_epochs
        )

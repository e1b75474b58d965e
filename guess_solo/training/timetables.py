"""When the work between two epochs is due: a checkpoint, a validation, or the monitors' figures.

On a fast GPU each of these chores takes about as long as an epoch, so they go by the clock.
"""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from guess_solo.config.schema import Config
from guess_solo.solo.lightning import pl

CHECKPOINT_SHARE, VALIDATION_SHARE, MONITORS_SHARE = 0.005, 0.01, 0.005
UNSAVED_SECONDS = 90
"""A kill may lose two minutes. The rest of them is for a slower epoch, and for the writing."""


@dataclass
class Timetable:
    """Says after which epochs a chore is due. Times are in seconds, on any one clock."""

    durations: list[float] = field(default_factory=list, init=False)
    """How long the chore has held the training up, each time."""
    background_seconds: float = field(default=0, kw_only=True)
    """How long it goes on after that."""
    first_start: float = field(default=0, init=False)
    last_start: float = field(default=0, init=False)

    def is_due(self, epochs_done: int, now: float) -> bool:
        """Asked once after each epoch."""
        raise NotImplementedError

    def note(self, start: float, end: float) -> None:
        """The chore has been done."""
        if not self.durations:
            self.first_start = start
        self.last_start = start
        self.durations.append(end - start)


@dataclass
class EveryFewEpochs(Timetable):
    epochs: int

    def is_due(self, epochs_done: int, now: float) -> bool:
        return epochs_done % self.epochs == 0


@dataclass
class ShareOfTheTime(Timetable):
    """Due after the first epoch, and then as often as fits into a share of the time."""

    share: float

    def is_due(self, epochs_done: int, now: float) -> bool:
        if not self.durations:
            return True
        with_one_more = sum(self.durations) + self.durations[-1]
        return with_one_more <= self.share * (now - self.first_start)


@dataclass
class BeforeMuchIsUnsaved(Timetable):
    """Due after the first epoch, and whenever another like the last would leave much unsaved.

    A checkpoint that costs little is due as often as fits into a share of the time.
    """

    last_asked: float = field(default=0, init=False)

    def is_due(self, epochs_done: int, now: float) -> bool:
        last_epoch, self.last_asked = now - self.last_asked, now
        if not self.durations:
            return True
        unsaved, cost = now - self.last_start, self.durations[-1] + self.background_seconds
        return unsaved + last_epoch > UNSAVED_SECONDS or cost <= CHECKPOINT_SHARE * unsaved


class Timetables(NamedTuple):
    checkpoint: Timetable
    validation: Timetable
    monitors: Timetable

    @classmethod
    def of(cls, cfg: Config) -> "Timetables":
        """By the clock, unless the config counts epochs."""
        saved_every = cfg.checkpoint.frequency or (1 if cfg.checkpoint.keep_prev else None)
        scored_every = cfg.check_val_every_n_epoch
        return cls(
            EveryFewEpochs(saved_every) if saved_every else BeforeMuchIsUnsaved(),
            EveryFewEpochs(scored_every) if scored_every else ShareOfTheTime(VALIDATION_SHARE),
            ShareOfTheTime(MONITORS_SHARE),
        )


def count_chores(timetable: Timetable, epochs: int, epoch_seconds: float, seconds: float) -> int:
    """How often a new timetable would have a chore of so many `seconds` done in a training."""
    now = 0.0
    for done in range(1, epochs + 1):
        now += epoch_seconds
        if timetable.is_due(done, now) or done == epochs:
            timetable.note(now, now + seconds)
            now += seconds
    return len(timetable.durations)


class Chore(pl.Callback):
    """A callback that follows a timetable."""

    def __init__(self, timetable: Timetable) -> None:
        self.timetable = timetable

    def is_due(self, trainer: pl.Trainer, epochs_done: int) -> bool:
        """The same answer on all ranks, whose clocks differ. All of them must ask."""
        is_due_here = self.timetable.is_due(epochs_done, time.monotonic())
        return trainer.strategy.reduce_boolean_decision(is_due_here, all=False)

    def begin(self) -> None:
        self.start = time.monotonic()

    def end(self) -> None:
        self.timetable.note(self.start, time.monotonic())

"""Times contenders in turns, each in a process of its own."""

import contextlib
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch

from guess_solo.checking.speed import peak_resident_bytes

Trial = Callable[[], float]
"""Does the work once, and returns the seconds that it took."""

Contender = Callable[[], Trial]
"""Sets a trial up. It must be picklable."""


@dataclass(frozen=True)
class Ratio:
    """The time of the fastest contender whose name starts with one of `of`, over that of `to`."""

    of: tuple[str, ...]
    to: str
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Race:
    title: str
    contenders: dict[str, Contender]
    ratios: Sequence[Ratio]


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    peak_bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def now() -> float:
    """The time at which the device has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Callable[[], object], repeats: int = 1) -> Trial:
    def trial() -> float:
        start = now()
        for _ in range(repeats):
            work()
        return (now() - start) / repeats

    return trial


def run(race: Race, rounds: int) -> dict[str, Timing]:
    """One untimed turn each, then `rounds` of turns, so that a slow spell hits all alike."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.peers"])
    with contextlib.ExitStack() as stack:
        lanes = {
            name: stack.enter_context(ProcessPoolExecutor(1, context, _Lane.enter, (contender,)))
            for name, contender in race.contenders.items()
        }
        turns = [
            {name: lane.submit(_Lane.take_turn).result() for name, lane in lanes.items()}
            for _ in range(1 + rounds)
        ]
        return {
            name: Timing([turn[name] for turn in turns[1:]], lane.submit(_Lane.peak).result())
            for name, lane in lanes.items()
        }


class _Lane:
    """The state of one contender's process."""

    trial: Trial
    bytes_before: int

    @classmethod
    def enter(cls, contender: Contender) -> None:
        multiprocessing.set_start_method(None, force=True)  # Loaders get the platform's own.
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        cls.bytes_before = peak_resident_bytes()
        cls.trial = contender()

    @classmethod
    def take_turn(cls) -> float:
        return cls.trial()

    @classmethod
    def peak(cls) -> int:
        if torch.cuda.is_initialized():
            return torch.cuda.max_memory_allocated()
        return peak_resident_bytes() - cls.bytes_before

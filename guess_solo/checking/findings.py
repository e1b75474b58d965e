"""Runs the checks one by one, whatever goes wrong in any, and describes the machine."""

import contextlib
import io
import logging
import platform
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from typing import Any, Literal, NamedTuple

import torch

from guess_solo.checking.checks import Failed, Skipped
from guess_solo.checking.speed import Speed
from guess_solo.config.hardware import count_cores, describe_hardware
from guess_solo.config.schema import Machine
from guess_solo.errors import InputError
from guess_solo.messages import duration, log
from guess_solo.solo.discovery import IS_MAIN

PACKAGES = (
    "guess-solo", "hydra-core", "lightning", "numpy", "pillow", "pydantic", "pytorch-lightning",
    "timm", "torch", "torchvision",
)  # fmt: skip


class Finding(NamedTuple):
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    found: str
    seconds: float
    details: str = ""
    """For a failure, all that was logged and the traceback."""


def attempt(name: str, check: Callable[[], str]) -> Finding:
    start = time.perf_counter()
    with _captured() as text:
        try:
            return Finding(name, "passed", check(), round(time.perf_counter() - start, 1))
        except Skipped as reason:
            return Finding(name, "skipped", str(reason), 0)
        except Exception as error:
            kind = "" if isinstance(error, Failed | InputError) else f"{type(error).__name__}: "
            found, details = kind + str(error).partition("\n")[0], traceback.format_exc()
    seconds = round(time.perf_counter() - start, 1)
    return Finding(name, "failed", found, seconds, text.getvalue() + details)


@contextlib.contextmanager
def _captured() -> Iterator[io.StringIO]:
    before, log.handlers = log.handlers, [logging.StreamHandler(text := io.StringIO())]
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(text):
            yield text
    finally:
        log.handlers = before


def describe_machine(machine: Machine) -> dict[str, Any]:
    versions = {
        package.name.lower().replace("_", "-"): package.version for package in distributions()
    }
    return {
        "hardware": describe_hardware(machine.model_copy(update={"devices": 1, "num_nodes": 1})),
        "gpus": [torch.cuda.get_device_name(k) for k in range(torch.cuda.device_count())],
        "cores": count_cores(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "solo-learn": "main" if IS_MAIN else "1.0.2",
    } | {name: versions[name] for name in PACKAGES if name in versions}


def describe_speed(speed: Speed) -> str:
    noise = " Noise stood in for the data, which is not downloaded yet."
    return (
        f"{speed.images_a_second:,.0f} images a second on one device"
        f"{' once compiled' if speed.is_compiled else ''}, "
        f"{speed.data_wait_share:.0%} of the time waiting for data, "
        f"{speed.peak_memory_bytes / 2**30:.1f} GiB at the peak. "
        f"The run would take about {duration(speed.expected_seconds)}, "
        f"{speed.chores_share:.1%} of it for checkpoints, validation and monitors."
        f"{noise if speed.has_stand_in_images else ''}"
    )

"""Runs jobs on this machine, each in a process of its own."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from guess_solo.config.hardware import choose_device, count_cores
from guess_solo.config.schema import Config
from guess_solo.errors import InputError
from guess_solo.experiments.job import Job
from guess_solo.experiments.request import Request
from guess_solo.experiments.task import start

MAX_CPU_JOBS = 8
"""Side by side, unless more are asked for: each holds its data set in memory."""

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Slot:
    """The share of the machine that one job gets."""

    threads: int
    gpus: Sequence[str] = ()

    def environment(self) -> dict[str, str]:
        # Inside a SLURM allocation, Lightning would take each job for a task of one big one.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}
        gpus = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}
        threads = inherited.get("OMP_NUM_THREADS") or str(self.threads)
        return inherited | gpus | {"OMP_NUM_THREADS": threads}


def divide_machine(cfg: Config, request: Request, jobs: int) -> list[Slot]:
    if request.nodes > 1:
        raise InputError("--nodes needs --slurm.")
    kind, devices = choose_device(cfg).type, request.devices
    groups: list[Sequence[str]] = [()]
    if kind == "cuda":
        ids = [str(index) for index in range(torch.cuda.device_count())]
        if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
            ids = visible.split(",")[: len(ids)]
        if devices > len(ids):
            raise InputError(f"--devices is {devices}, but this machine has {len(ids)} GPU(s).")
        groups = [ids[i : i + devices] for i in range(0, len(ids) - devices + 1, devices)]
    asked = _asked_threads()
    fitting = count_cores() // (devices * (asked or 1))
    default = min(fitting, MAX_CPU_JOBS) if kind == "cpu" else len(groups)
    count = max(1, min(request.parallel or default, jobs))
    threads = asked or max(1, count_cores() // (count * devices))
    return [Slot(threads, groups[index % len(groups)]) for index in range(count)]


def _asked_threads() -> int | None:
    """The threads that the user's environment gives a process. torch puts MKL's setting first."""
    for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            return int(outermost)
    return None


def run_locally(jobs: Sequence[Job], slots: Sequence[Slot]) -> Iterator[tuple[Job, bool]]:
    """Yield each job as it ends, and whether it succeeded."""
    waiting, free = list(jobs), list(slots)
    running: dict[subprocess.Popen, tuple[Job, Slot]] = {}
    try:
        while waiting or running:
            while waiting and free:
                job, slot = waiting.pop(0), free.pop(0)
                running[start(job.command, job.log_path, slot.environment())] = job, slot
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                job, slot = running.pop(process)
                free.append(slot)
                yield job, process.returncode == 0
    finally:
        for process in running:
            process.terminate()

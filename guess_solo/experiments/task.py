"""What SLURM runs. It loads no torch, since it only watches over the job's own process."""

import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import submitit

REQUEUE_PATIENCE_SECONDS = 600


def start(
    command: Sequence[str], log_path: Path, environment: dict[str, str] | None = None
) -> subprocess.Popen:
    with log_path.open("ab") as log:
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )


class Task(submitit.helpers.Checkpointable):
    """Runs a job in a child process, and outlives it on pre-emption.

    SLURM sends SIGTERM first and SIGUSR2 later. Lightning and its data workers exit on the first,
    but submitit requeues only on the second, so a task that exited with them would be lost.
    """

    def __init__(self, command: Sequence[str], log_path: Path) -> None:
        self.command, self.log_path = command, log_path

    def __call__(self) -> None:
        process = start(self.command, self.log_path)
        is_preempted = False

        def pass_on(*_: Any) -> None:
            nonlocal is_preempted
            is_preempted = True
            process.terminate()

        signal.signal(signal.SIGTERM, pass_on)
        try:
            status = process.wait()
            if status and (is_preempted or status == -signal.SIGUSR2):
                time.sleep(REQUEUE_PATIENCE_SECONDS)  # submitit's handler ends this.
        finally:
            process.kill()
        if status:
            raise RuntimeError(f"The job ended with status {status}. See {self.log_path}.")

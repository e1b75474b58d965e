"""Python processes that end with the stage, and with them all that they have started."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.gpu.call import ROOT


@contextlib.contextmanager
def child(words: Sequence[str], log: Path, **environment: str) -> Iterator[subprocess.Popen[str]]:
    """Run `python -m WORDS` in the project's folder, with its output in `log`."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *words],
            cwd=ROOT,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            text=True,
            process_group=0,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait(process: subprocess.Popen[str]) -> int:
    """Its status. `Popen.wait` would not notice the stage's alarm."""
    while process.poll() is None:
        time.sleep(0.05)
    return process.returncode

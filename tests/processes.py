"""Python processes that start at once, because they are forked from one that has loaded torch."""

import contextlib
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.preloaded"])


class Forked:
    """As much of `subprocess.Popen` as is needed, for `python ARGS` or a function and its own."""

    def __init__(self, *args, log=None, cwd=None, **environment):
        self.log = log or Path(tempfile.mkdtemp(), "log")
        self.log.touch()
        environment = os.environ | {key: str(value) for key, value in environment.items()}
        self.process = CONTEXT.Process(target=_run, args=(args, self.log, cwd, environment))
        with contextlib.chdir(Path(__file__).parents[1]):  # solo-learn has a `tests` package too.
            forkserver.ensure_running()
        self.process.start()
        self.pid, self.terminate = self.process.pid, self.process.terminate

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, seconds=300):
        self.process.join(seconds)
        self.process.kill()
        return self.returncode

    def output(self):
        """Once it has succeeded."""
        assert self.wait() == 0, self.log.read_text()
        return self.log.read_text()


def forked_job(command, log, environment):
    """In place of `experiments.task.start`."""
    return Forked(*command[1:], log=log, **environment)


def on_two_ranks(*args, cwd=None):
    """With the environment that torchrun gives them. Returns the first one's output."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": server.getsockname()[1]}
    shared |= {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": 1}
    ranks = [Forked(*args, cwd=cwd, RANK=rank, LOCAL_RANK=rank, **shared) for rank in range(2)]
    return [rank.output() for rank in ranks][0]  # noqa: RUF015


def _run(args, log, cwd, environment):
    from guess_solo.solo.lightning import pl

    os.setsid()
    multiprocessing.set_start_method(None, force=True)
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(environment)
    pl.utilities.rank_zero_only.rank = int(environment.get("RANK", 0))  # It is read on import.

    first, *rest = args
    if callable(first):
        first(*rest)
    elif first == "-m":
        sys.argv = list(map(str, rest))
        sys.modules.pop(rest[0] if "." in rest[0] else None, None)
        runpy.run_module(rest[0], run_name="__main__")
    else:
        sys.argv = list(map(str, args))
        runpy.run_path(sys.argv[0], run_name="__main__")

"""Lets several processes share a command's images, under torchrun or SLURM.

They meet only to wait for each other, and their features go through the run's store. The first of
them then does the rest. Training's ranks are Lightning's, which using a run does not load.
"""

import contextlib
import functools
import json
import logging
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Self

import torch
import torch.distributed as dist

from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import Model
from guess_solo.config.hardware import choose_device, count_devices, is_in_a_slurm_shell
from guess_solo.errors import InputError
from guess_solo.messages import log, print_messages
from guess_solo.runs.folder import Run
from guess_solo.runs.using import config_for_use

ARRIVAL, PATIENCE = timedelta(minutes=10), timedelta(days=7)
TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    """The number of processes that share the work."""
    local: int = 0
    """The number of this process on its machine."""

    @classmethod
    def of_launcher(cls) -> Self:
        env = os.environ
        if all(key in env for key in TORCHRUN):
            return cls(*(int(env[key]) for key in TORCHRUN))
        if not all(key in env for key in SRUN):
            return cls()
        rank, size, local = (int(env[key]) for key in SRUN)
        return cls(rank, 1 if is_in_a_slurm_shell() else size, local)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def is_idle(self) -> bool:
        """Whether it has no share. Where srun seems to run a shell, the first task works alone."""
        return self.rank >= self.size

    def join(self) -> None:
        if self.size == 1 or dist.is_initialized():
            return
        if "MASTER_ADDR" not in os.environ:
            os.environ |= _meeting_place_under_slurm()
        dist.init_process_group("gloo", rank=self.rank, world_size=self.size, timeout=ARRIVAL)
        _patient_group()  # All ranks must create it together, so before one can be lost.

    def wait(self) -> None:
        """Wait for all other ranks. If one is lost, the first goes on and does its share."""
        if self.size == 1:
            return
        try:
            dist.monitored_barrier(_patient_group(), PATIENCE, wait_all_ranks=True)
        except RuntimeError:
            if self.is_first:
                log.warning("A rank is lost, so this one does the rest of its images.")


def _meeting_place_under_slurm() -> dict[str, str]:
    """The step's first node, and a port of its own. Lightning's class would refuse `--ntasks`."""
    from guess_solo.solo.lightning import environments

    nodes = os.environ["SLURM_STEP_NODELIST"]
    job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_STEP_ID"])
    port = 15_000 + (job + 1009 * step) % 10_000  # The factor keeps nearby jobs' steps apart.
    return {
        "MASTER_ADDR": environments.SLURMEnvironment.resolve_root_node_address(nodes),
        "MASTER_PORT": str(port),
    }


@functools.cache
def _patient_group() -> Any:
    """A barrier's own timeout holds for the first rank alone. The others go by their group's."""
    return dist.new_group(backend="gloo", timeout=PATIENCE)


class Work(NamedTuple):
    """What the ranks are to embed, beside which images."""

    tile: int | None = None
    is_for_classifier: bool = False
    """Whether it is the features that the stored classifier answers by."""


def shared_model(run: Run, args: Namespace) -> Model | None:
    """Embed `args.images` on all ranks, and return the model on the first and else None."""
    is_predicting = args.command == "predict" and not args.data
    work = Work(getattr(args, "tile", None), is_predicting)
    is_first = share(run, args.images, args.overrides, work)
    return Model(LoadedRun(run, args.overrides)) if is_first else None


def share(run: Run, images: Sequence[object], overrides: Sequence[str], work: Work) -> bool:
    """Embed this rank's share, if there are several. Returns whether it is the first."""
    ranks, cfg = Ranks.of_launcher(), config_for_use(run.config, overrides)
    if ranks.is_idle:
        return False
    if ranks.size == 1:
        if (count := count_devices(cfg)) > 1:
            _launch(count, run, images, overrides, work)
        return True

    ranks.join()
    if not ranks.is_first:
        log.setLevel(logging.ERROR)
    if choose_device(cfg).type == "cuda":
        gpus = cfg.devices if isinstance(cfg.devices, list) else [*range(torch.cuda.device_count())]
        overrides = [*overrides, f"devices=[{gpus[ranks.local % len(gpus)]}]"]
    loaded = LoadedRun(run, overrides)
    with contextlib.suppress(InputError):  # The first rank meets the same fault afterwards.
        own = loaded.images(images, work.tile).select(slice(ranks.rank, None, ranks.size))
        stored = loaded.stored_classifier() if work.is_for_classifier else None
        loaded.fill_store(own, loaded.encoder_of(stored) if stored else None)
    ranks.wait()
    return ranks.is_first


def _launch(
    count: int, run: Run, images: Sequence[object], overrides: Sequence[str], work: Work
) -> None:
    """Fill the store through torchrun. Whatever it leaves undone, the command then does alone."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={count}"]
    words = ["-m", __name__, str(len(images)), json.dumps(work), str(run.path)]
    words += [*map(str, images), *overrides]
    if subprocess.run([sys.executable, *torchrun, *words], check=False).returncode:
        log.warning("Not all %d processes finished, so this one does the rest.", count)


if __name__ == "__main__":
    print_messages()
    number, work, folder, *rest = sys.argv[1:]
    share(Run.open(folder), rest[: int(number)], rest[int(number) :], Work(*json.loads(work)))

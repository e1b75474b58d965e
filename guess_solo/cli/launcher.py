"""The processes that share a command's images, under torchrun or SLURM.

They meet only to wait for each other. Their features go through the run's store.
"""

import functools
import os
from datetime import timedelta
from typing import Any, NamedTuple, Self

import torch.distributed as dist

from guess_solo.config.hardware import is_in_a_slurm_shell
from guess_solo.messages import log

ARRIVAL, PATIENCE = timedelta(minutes=10), timedelta(days=7)
TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    """If it is 1, the first rank does all the work, and any others have none."""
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
            if not self.rank:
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

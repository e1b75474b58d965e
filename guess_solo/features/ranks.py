"""The processes that share a command's images, under torchrun or SLURM.

They meet only to wait for each other. Their features go through the run's store.
"""

import os
from datetime import timedelta
from typing import NamedTuple, Self

import torch.distributed as dist

from guess_solo.messages import log

ARRIVAL, PATIENCE = timedelta(minutes=10), timedelta(days=7)


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    local: int = 0
    """The number of this process on its machine."""

    @classmethod
    def of_launcher(cls) -> Self:
        env = os.environ
        for keys in (
            ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
        ):
            if all(key in env for key in keys):
                return cls(*(int(env[key]) for key in keys))
        return cls()

    def join(self) -> None:
        if self.size == 1 or dist.is_initialized():
            return
        if "MASTER_ADDR" not in os.environ:
            from guess_solo.solo.lightning import pl

            cluster = pl.plugins.environments.SLURMEnvironment()  # type: ignore[attr-defined]
            os.environ |= {
                "MASTER_ADDR": cluster.main_address,
                "MASTER_PORT": str(cluster.main_port),
            }
        dist.init_process_group("gloo", rank=self.rank, world_size=self.size, timeout=ARRIVAL)

    def wait(self) -> None:
        """Wait for all other ranks. If one is lost, the first goes on and does its share."""
        if self.size == 1:
            return
        try:
            dist.monitored_barrier(timeout=PATIENCE, wait_all_ranks=True)
        except RuntimeError:
            if not self.rank:
                log.warning("A rank is lost, so this one does the rest of its images.")

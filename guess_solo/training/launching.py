"""What training on several devices needs beyond Lightning's defaults."""

import os
from datetime import timedelta
from typing import Any

from torch import nn

from guess_solo.config.hardware import (
    INTERACTIVE_JOBS,
    count_devices,
    is_in_a_slurm_shell,
    trainer_hardware,
)
from guess_solo.config.schema import Machine
from guess_solo.errors import InputError
from guess_solo.models.synced_norm import with_synced_norms
from guess_solo.solo.lightning import environments, is_logging_step, pl

PATIENCE = timedelta(hours=4)
"""The other ranks wait while the first one takes the checksums of all images."""


class SyncedNorms(pl.plugins.TorchSyncBatchNorm):
    def apply(self, model: nn.Module) -> nn.Module:
        return with_synced_norms(model)

    def revert(self, model: nn.Module) -> nn.Module:
        return model  # Outside training, a synced layer is an ordinary one.


class RareSigtermChecks(pl.Callback):
    """Checks for SIGTERM across ranks on logging steps only, as each check waits for them."""

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        loop: Any = trainer.fit_loop.epoch_loop
        if tell := getattr(loop, "_broadcast_sigterm_tensor", None):
            loop._broadcast_sigterm_tensor = lambda: is_logging_step(trainer) and tell()


def trainer_arguments(cfg: Machine) -> dict[str, Any]:
    arguments = trainer_hardware(cfg)
    arguments.update(num_nodes=cfg.num_nodes, plugins=[])
    check_launcher(cfg)
    if arguments["sync_batchnorm"]:
        arguments["plugins"].append(SyncedNorms())
    if is_in_a_slurm_shell() and "TORCHELASTIC_RUN_ID" not in os.environ:
        arguments["plugins"].append(environments.LightningEnvironment())  # It starts the ranks.
    if (name := arguments["strategy"]) != "auto":
        arguments["strategy"] = pl.strategies.DDPStrategy(
            timeout=PATIENCE, find_unused_parameters=name != "ddp"
        )
    return arguments


def _is_a_slurm_task() -> bool:
    is_interactive = os.environ.get("SLURM_JOB_NAME") in INTERACTIVE_JOBS or is_in_a_slurm_shell()
    return "SLURM_NTASKS" in os.environ and not is_interactive


def check_launcher(cfg: Machine) -> None:
    """Refuse at once what would train on a part of the batch, or wait for ranks that never come."""
    env, ranks = os.environ, count_devices(cfg) * cfg.num_nodes
    asked = f"devices={count_devices(cfg)} and num_nodes={cfg.num_nodes} need {ranks}"
    if "LOCAL_RANK" in env and "WORLD_SIZE" in env:
        if int(env["WORLD_SIZE"]) != ranks:
            raise InputError(
                f"The launcher has started {env['WORLD_SIZE']} process(es), but {asked}."
            )
    elif _is_a_slurm_task():
        # Without srun, a batch script is one process, however many tasks it has asked for.
        outside_a_step = "1" if env.get("ENVIRONMENT") == "BATCH" else env["SLURM_NTASKS"]
        srun = f"srun --nodes={cfg.num_nodes} --ntasks-per-node={count_devices(cfg)}"
        if (tasks := int(env.get("SLURM_STEP_NUM_TASKS", outside_a_step))) != ranks:
            raise InputError(
                f"SLURM has started {tasks} task(s), but {asked}. Start the command with: {srun}"
            )
        if tasks > 1 and "SLURM_NTASKS_PER_NODE" not in env:
            raise InputError(f"Lightning does not take --ntasks. Start the command with: {srun}")
    elif cfg.num_nodes > 1 and "LSB_JOBID" not in env and "OMPI_COMM_WORLD_SIZE" not in env:
        node = env.get("GROUP_RANK", env.get("NODE_RANK", ""))
        if node not in map(str, range(cfg.num_nodes)) or not {"MASTER_ADDR", "MASTER_PORT"} <= {
            *env
        }:
            raise InputError(
                f"num_nodes={cfg.num_nodes} needs torchrun or srun. Or set MASTER_ADDR, "
                f"MASTER_PORT and a NODE_RANK from 0 to {cfg.num_nodes - 1} on each node."
            )

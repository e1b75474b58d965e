import socket

import pytest
import timm
import torch
import torch.nn.functional as F

from guess_solo.config.schema import Machine
from guess_solo.errors import InputError
from guess_solo.losses.sketch import pooled
from guess_solo.runs.folder import Run
from guess_solo.training.launching import SyncedNorms, check_launcher
from tests.processes import Forked

NTASKS = {"SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2}
SRUN = NTASKS | {"SLURM_NTASKS_PER_NODE": 2}
SBATCH = {"SLURM_NTASKS": 2, "ENVIRONMENT": "BATCH"}
NODE = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}


def test_syncing_keeps_timms_activations():
    network, images = timm.create_model("test_efficientnet").eval(), torch.randn(2, 3, 32, 32)
    before, plugin = network.forward_features(images), SyncedNorms()
    for step in (plugin.apply, plugin.revert, plugin.apply):
        network = step(network)
        assert torch.equal(network.forward_features(images), before)
    assert not any(isinstance(part, torch.nn.BatchNorm2d) for part in network.modules())


@pytest.mark.parametrize(
    ("environment", "devices", "nodes", "message"),
    [
        (SRUN, 1, 1, "started 2 task"),
        (SRUN, 2, 2, "need 4. Start the command with: srun --nodes=2 --ntasks-per-node=2"),
        (SRUN, 2, 1, None),
        (NTASKS, 2, 1, "--ntasks-per-node=2"),
        (SBATCH, 2, 1, "started 1 task"),
        (SBATCH, 1, 1, None),
        (SRUN | {"SLURM_JOB_NAME": "bash"}, 4, 1, None),
        (SRUN | {"LOCAL_RANK": 0, "WORLD_SIZE": 4}, 2, 2, None),
        ({"LOCAL_RANK": 0, "WORLD_SIZE": 2}, 4, 1, "started 2 process"),
        ({}, 1, 2, "needs torchrun or srun"),
        (NODE | {"NODE_RANK": 2}, 1, 2, "NODE_RANK from 0 to 1"),
        (NODE | {"NODE_RANK": 1}, 1, 2, None),
    ],
)
def test_the_launchers_world_must_be_the_configs(monkeypatch, environment, devices, nodes, message):
    monkeypatch.setattr("os.environ", {key: str(value) for key, value in environment.items()})
    cfg = Machine(accelerator="cpu", devices=devices, num_nodes=nodes)
    if message:
        with pytest.raises(InputError, match=message):
            check_launcher(cfg)
    else:
        assert check_launcher(cfg) is None


def test_two_nodes_that_are_started_by_hand_train_one_run(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        shared = NODE | {"MASTER_PORT": server.getsockname()[1]}
    command = ["-m", "guess_solo", "pretrain", "--config=barlow_twins_cpu", *tiny, "num_nodes=2"]
    first, second = (
        node.output() for node in [Forked(*command, NODE_RANK=k, **shared) for k in range(2)]
    )
    assert Run(tmp_path / "run").is_finished(0) and "Done" in first and "Done" not in second


@pytest.mark.parametrize(("shape", "cells"), [((31, 31), 4), ((11, 40), 32), ((3, 8), 2)])
def test_the_sketch_pools_as_torch_does(shape, cells):
    images = torch.randn(2, 3, *shape)
    torch.testing.assert_close(pooled(images, cells), F.adaptive_avg_pool2d(images, cells))

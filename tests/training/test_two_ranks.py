import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from benchmarks.counting import spare_collectives
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.solo.module import BlockModule
from tests.helpers import BASELINES, assert_learnt, logged, python, same, train, weights
from tests.processes import on_two_ranks


def train_and_write_each_ranks_weights(*options):
    def write(self):
        torch.save(self.state_dict(), f"seed-{self.cfg.seed}-rank-{self.global_rank}.pt")

    BlockModule.on_train_end = write
    train(*options)


@pytest.mark.parametrize(("method", "size"), [("guess", 2), ("barlow_twins_autoencoder", 1)])
def test_both_ranks_end_with_the_same_autoencoder(tiny, tmp_path, method, size):
    options = [f"method={method}", f"ensemble.size={size}", "devices=2", "optimizer.batch_size=8"]
    on_two_ranks(train_and_write_each_ranks_weights, "guess_cpu", *tiny, *options, cwd=tmp_path)

    run = Run(tmp_path / "run")
    assert all(run.is_finished(block) for block in range(size))
    assert len(logged(run.block_path(0), "ae_pretrain_loss")) == 1
    assert len(list(tmp_path.glob("seed-*.pt"))) == 2 * size

    first, second = (torch.load(tmp_path / f"seed-5-rank-{rank}.pt") for rank in range(2))
    shared = [key for key in first if key.startswith(("autoencoders.", "target"))]
    assert len(shared) > 20 and all(torch.equal(first[key], second[key]) for key in shared)
    assert torch.equal(first["backbone.layers.0.0.weight"], second["backbone.layers.0.0.weight"])
    assert same(first, weights(run.checkpoint_path(0)))


def test_swav_keeps_a_queue_for_each_rank(tiny, tmp_path):
    options = ["method=swav", *BASELINES["swav"], "devices=2", "optimizer.batch_size=8"]
    on_two_ranks(
        train_and_write_each_ranks_weights, "barlow_twins_cpu", *tiny, *options, cwd=tmp_path
    )

    first, second = (torch.load(tmp_path / f"seed-5-rank-{rank}.pt") for rank in range(2))
    assert torch.equal(first["prototypes.weight_v"], second["prototypes.weight_v"])
    assert (first["queue"] != second["queue"]).any(dim=2).all()


def count_spare_collectives(method):
    options = [f"method={method}", "~method_kwargs.lamb", "backbone.kwargs.width=4"]
    assert spare_collectives(*options) == []
    assert "all_reduce" in spare_collectives(*options, "log_every_n_steps=3")


@pytest.mark.parametrize("method", ["barlow_twins", "guess_plus"])
def test_ranks_meet_only_for_loss_and_gradients_between_logging_steps(method):
    on_two_ranks(count_spare_collectives, method)


def test_two_ranks_log_the_columns_of_one(tiny, tmp_path):
    options = ["barlow_twins_cpu", *tiny, "log_every_n_steps=2"]
    on_two_ranks(train, *options, "devices=2", "optimizer.batch_size=8")
    blocks = train(*options, "name=one").block_path(0), tmp_path / "run/block-0"
    one, two = ((b / "logs/version_0/metrics.csv").read_text().splitlines() for b in blocks)
    assert (one[0], len(one)) == (two[0], len(two))
    for column in ("train_ssl_loss_step", "train_ssl_loss_epoch"):
        assert logged(blocks[1], column) == pytest.approx(logged(blocks[0], column), rel=0.5)


@pytest.mark.slow
def test_torchrun_starts_two_nodes(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}"]
    keys = [*tiny, "num_nodes=2", "optimizer.batch_size=8", "ensemble.size=2"]

    def node(rank):
        launcher = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}", *address]
        return python(*launcher, "-m", "guess_solo", "pretrain", "--config=guess_cpu", *keys).stderr

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(node, range(2))
    assert "Epoch 2/2" in first and "Epoch" not in second
    run = Run(tmp_path / "run")
    assert run.is_finished(1) and read_checkpoint(run.checkpoint_path(1))["global_step"] == 6
    assert_learnt(run)

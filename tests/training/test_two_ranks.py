import pytest
import torch

from guess_solo.runs.folder import Run
from guess_solo.solo.module import BlockModule
from tests.helpers import BASELINES, logged, same, train, weights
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

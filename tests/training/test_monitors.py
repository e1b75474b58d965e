import itertools
import math
import re
import time
from types import SimpleNamespace

import pytest
import torch

from guess_solo import callbacks, messages
from guess_solo.data.batched import BatchedViews
from guess_solo.errors import Diverged
from guess_solo.losses.batch import standardise
from guess_solo.losses.correlation import Correlation, off_diagonal_rms
from guess_solo.methods import Guess
from guess_solo.models.small import NarrowNet
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.training import monitors
from tests.helpers import logged, train


def test_rank_and_spread_of_known_features():
    axes = torch.eye(8, dtype=torch.float64)[:3]
    assert monitors.effective_rank(5 + torch.cat([axes, -axes])) == pytest.approx(3)
    assert monitors.spread(7 * torch.cat([axes, -axes])) == pytest.approx(1)
    assert monitors.effective_rank(torch.ones(4, 8)) == monitors.spread(torch.ones(4, 8)) == 0


def test_the_targets_size_leaves_out_its_diagonal():
    target = Correlation(*map(standardise, torch.randn(2, 5, 7, dtype=torch.float64)))
    expected = target.matrix()[~torch.eye(7, dtype=torch.bool)].square().mean().sqrt()
    torch.testing.assert_close(
        list(map(off_diagonal_rms, (target, target.matrix()))), [expected] * 2
    )


@pytest.mark.parametrize("method", ["guess", "barlow_twins"])
def test_a_healthy_run_logs_each_epoch_and_warns_of_nothing(tiny, caplog, method):
    block = train("guess_cpu", *tiny, f"method={method}").block_path(0)
    limits = {"effective_rank": 15, "feature_spread": 1, "data_wait": 1, "redundancy_epoch": 1}
    for name, limit in (limits | ({"target_rms": 1} if method == "guess" else {})).items():
        first, second = logged(block, f"train_{name}")
        assert 0 < first < limit and 0 < second < limit
    assert "collapsed" not in caplog.text and "waited" not in caplog.text


def test_a_collapse_is_told_once(tiny, caplog, monkeypatch):
    forward = NarrowNet.forward
    monkeypatch.setattr(NarrowNet, "forward", lambda *args: 1 + forward(*args) / 1000)
    train("barlow_twins_cpu", *tiny)
    assert caplog.text.count("features have collapsed") == 1


def test_a_starved_device_is_told_once(tiny, caplog, monkeypatch):
    late, clock, fetch = [], time.perf_counter, BatchedViews.__getitems__
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 1000 * len(late))
    monkeypatch.setattr(BatchedViews, "__getitems__", lambda *a: late.append(1) or fetch(*a))
    run = train("barlow_twins_cpu", *tiny)
    assert min(logged(run.block_path(0), "train_data_wait")) > 0.9
    assert caplog.text.count("waited for images 100%") == 1


@pytest.mark.parametrize(("spoilt", "message"), [("loss", "loss is"), ("weights", "weights are")])
def test_divergence_stops_and_keeps_the_last_good_epoch(
    tiny, tmp_path, monkeypatch, spoilt, message
):
    def spoil(self, _):
        if self.global_step == (4 if spoilt == "loss" else 5):
            self.projector[0].weight.grad.fill_(math.nan)

    monkeypatch.setattr(Guess, "on_before_optimizer_step", spoil)
    with pytest.raises(Diverged, match=f"{message} not finite in epoch 2"):
        train("guess_cpu", *tiny)
    checkpoint = read_checkpoint(Run(tmp_path / "run").checkpoint_path(0))
    assert checkpoint["global_step"] == 3
    assert all(weight.isfinite().all() for weight in checkpoint["state_dict"].values())


def test_a_diverged_autoencoder_is_not_saved(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(callbacks, "_step", lambda *_: torch.tensor(math.inf))
    with pytest.raises(Diverged, match="autoencoder's loss"):
        train("guess_cpu", *tiny)
    assert not Run(tmp_path / "run").is_started()


def test_a_piped_run_says_each_minute_how_long_is_left(tiny, caplog, monkeypatch):
    clock = itertools.count(0, 40)
    monkeypatch.setattr(messages, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with caplog.at_level("INFO", "guess_solo"):
        train("guess_cpu", *tiny, "method_kwargs.ae_pretrain_epochs=2")
    for start in ("Autoencoder epoch 1/2", "Epoch 1/2"):
        assert re.search(rf"{start}, step 2/3, about \d+ min left", caplog.text)
        assert re.search(rf"{start}: loss .* about \d+ min left", caplog.text)
    assert "left" not in caplog.messages[-1]


def test_the_time_left_follows_the_pace_since_the_start(monkeypatch):
    clock = iter([0, 600])
    monkeypatch.setattr(messages, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert messages.Progress(done=100, total=140).left(110) == ", about 30 min left"

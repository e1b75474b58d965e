"""That the races are fair and their verdicts right. Nothing here depends on a time."""

from functools import partial

import pytest
import torch

from benchmarks import blocks, fitting, loss, peers, scaling, views, workload
from benchmarks.race import Race, Ratio, Timing, run
from benchmarks.report import verdict
from guess_solo.training.block import create_method

SMALL = ("scale=cpu", "backbone.kwargs.width=4", "optimizer.batch_size=8", "accelerator=cpu")


def test_the_peers_compute_our_barlow_loss():
    z = torch.randn(2, 16, 8, generator=torch.Generator().manual_seed(0))
    for peer in ("solo-learn", "lightly"):
        torch.testing.assert_close(loss.LOSSES[peer](*z), loss.LOSSES["our Barlow Twins"](*z))


def test_the_peers_train_the_same_network_on_the_same_shapes():
    cfg, images = workload.config(*SMALL), workload.small_images(20)

    def matrices(model):
        network = torch.nn.Sequential(model.backbone, model.projector)
        return [p.shape for p in network.parameters() if p.ndim > 1]

    def shapes(loader):
        return [[view.shape for view in batch[1]] for batch in loader]

    for method, loader in fitting.PEERS.values():
        assert matrices(method(cfg, 10)) == matrices(create_method(cfg, 0, 10))
        assert shapes(loader(cfg, images)) == shapes(views.our_loader(cfg, images))
    assert peers.solo_method(cfg, 10).training_step.__module__.startswith("solo.")


@pytest.mark.parametrize("who", fitting.PEERS)
def test_the_peers_run_under_our_trainer(who):
    cfg, images = workload.config(*SMALL, "precision=32"), workload.small_images(16)
    assert fitting.fit(who, cfg, images)() > 0


@pytest.mark.slow
def test_every_contender_takes_its_turns():
    cfg, images = workload.config(*SMALL, "precision=32"), workload.small_images(16)
    contenders = {who: partial(fitting.fit, who, cfg, images) for who in ("ours", *fitting.PEERS)}
    contenders["limit"] = partial(fitting.limit, cfg, images)
    timings = run(Race("", contenders, []), rounds=2)
    assert timings.keys() == contenders.keys()
    assert all(len(timing.seconds) == 2 and timing.peak_bytes for timing in timings.values())


def test_a_ratio_is_of_medians_and_of_the_fastest_rival():
    seconds = {"ours": [1, 2, 9], "peer, 0 workers": [8, 8, 1], "peer, 2 workers": [6, 6, 6]}
    timings = {name: Timing(values, 0) for name, values in seconds.items()}
    line = "- peer, 2 workers / ours: 3.00 (target: "
    assert verdict(Ratio(("peer",), "ours", at_least=3), timings) == f"{line}at least 3, met)"
    assert "missed" in verdict(Ratio(("peer",), "ours", at_least=3.1), timings)
    assert "missed" in verdict(Ratio(("peer",), "ours", at_most=2.9), timings)


def test_blocks_that_err_alike_gain_only_from_a_vote_across_kinds():
    wrong = torch.eye(3, dtype=torch.long)[:, None].expand(3, 3, 3)  # Kind k errs on image k.
    found = blocks.top_1(torch.eye(2)[wrong], torch.zeros(3))
    assert found["One block"] == pytest.approx([200 / 3] * 9)
    assert found["Three of one kind"] == pytest.approx([200 / 3] * 3)
    assert found["Three of different kinds"] == [100] * 3


def test_the_scaling_table_and_plot_give_a_spread_only_where_there_are_seeds(tmp_path):
    (tmp_path / "results.csv").write_text(
        "method,metric,value,epochs,train_tflop,train_minutes,seed\n"
        "A,linear,70,10,2000,9,1\nA,knn,60,10,2000,9,1\n"
        "A,linear,50,3,5,1,1\nA,knn,40,3,5,1,1\nA,linear,52,3,5,2,2\nA,knn,40,3,5,2,2\n"
    )
    lines = scaling.read_lines(tmp_path / "results.csv")
    assert scaling.table(lines).splitlines()[2:] == [
        "| A | 3 | 2 | 51.00 ± 1.41 | 40.00 ± 0.00 | 5 | 1.5 |",
        "| A | 10 | 1 | 70.00 | 60.00 | 2,000 | 9.0 |",
    ]
    drawn = [axes.lines[0].get_xydata().tolist() for axes in scaling.plot(lines).axes]
    assert drawn[0] == [[3, 51], [10, 70]] and drawn[3] == [[5, 40], [2000, 60]]

import os
import signal

import pytest
import torch

from guess_solo.cli import main
from guess_solo.experiments import local
from guess_solo.runs.folder import Run
from tests.helpers import evaluate, logged, plan_of, results, stopped_after_a_save, wait_for
from tests.processes import Forked, forked_job

# Between them, these rows have every recipe and every kind of setting.
SMOKE_ROWS = {
    "table1": "Untrained,Patches-512,SimCLR,BYOL,SwAV,SimSiam,W-MSE4,GUESS-3-E",
    "table2": "GUESS-1",
    "table3": "GUESS-1-NP",
    "barlow-variants": "B-Twins lambda=0.1,B-Twins autoencoder G,B-Twins Gaussian G",
    "ablations": "GUESS-1 no autoencoder,GUESS-1 VAE half D,GUESS-1-E to the letter,"
    "GUESS-3 shared views,SimSiam RandAugment",
    "rates": "B-Twins rate=0.003",
    "readings": "GUESS+,GUESS printed rates",
}


@pytest.mark.parametrize("name", SMOKE_ROWS)
def test_each_experiment_at_smoke_scale(reproduce, tmp_path, name):
    shorter = ["data.fraction=0.25", "evaluation.probe_epochs=20", "precision=32"]
    rows = SMOKE_ROWS[name]
    assert reproduce(name, "--scale=smoke", "--rows", rows, "--out", tmp_path, *shorter) == 0
    assert {row["method"] for row in results(tmp_path)} >= set(rows.split(","))
    assert all(30 < float(row["value"]) < 100 for row in results(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SMOKE_ROWS, "orbits", "quick", "scaling", "autoencoder"])
def test_every_row_at_smoke_scale(reproduce, tmp_path, name):
    assert reproduce(name, "--scale=smoke", "--out", tmp_path) == 0
    assert "not run" not in (tmp_path / "table.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("row", ["SimCLR", "BYOL", "SwAV", "SimSiam", "W-MSE4", "B-Twins"])
def test_a_baselines_loss_falls(reproduce, tmp_path, row):
    assert reproduce("table1", "--scale=smoke", "--rows", row, "--out", tmp_path) == 0
    first, *_, last = logged(tmp_path / "runs" / reproduce.ran[0], "train_ssl_loss_epoch")
    assert last < first - 0.05 * abs(first)


def test_a_figure_is_the_evaluators(reproduce, trial, tmp_path):
    reproduce(*trial[:3], "--rows=B-Twins-2,Untrained", "max_epochs=1", "evaluation.probe_epochs=9")
    rows = results(tmp_path / "out")
    report = evaluate(Run(tmp_path / "out/runs" / rows[0]["run"]), untrained=True)
    for metric in ("linear", "knn"):
        figures = {row["method"]: float(row["value"]) for row in rows if row["metric"] == metric}
        expected = {
            "Untrained": report["untrained"][metric]["vote"],
            "B-Twins": report[metric]["blocks"][0],
            "B-Twins-2": report[metric]["vote"],
        }
        assert figures == pytest.approx(expected, abs=0.01)


def test_only_new_work_is_done(reproduce, trial, tmp_path):
    reproduce(*trial, "--rows=B-Twins")
    [first] = reproduce.ran
    checkpoint = tmp_path / "out/runs" / first / "last.ckpt"
    written = checkpoint.stat().st_mtime_ns

    reproduce(*trial, "--rows=B-Twins,B-Twins-2")
    assert reproduce.ran == [first.replace("block-0", "block-1")]
    assert reproduce(*trial, "--rows=B-Twins-2") == 0 and reproduce.ran == []
    reproduce(*trial, "--rows=B-Twins", "evaluation.knn_k=1")
    assert reproduce.ran == [first]
    reproduce(*trial, "--rows=B-Twins", "optimizer.lr=0.5")
    assert len(reproduce.ran) == 1 and reproduce.ran != [first]
    assert checkpoint.stat().st_mtime_ns == written


def test_a_dry_run_prints_the_plan_and_writes_nothing(reproduce, trial, tmp_path, capsys):
    assert reproduce(*trial, "--dry-run") == 0
    printed = capsys.readouterr().out
    assert "4 of 4 jobs" in printed and "Estimate" in printed and not (tmp_path / "out").exists()
    assert "the scoring in 1 job(s) with nothing to train" in printed


def test_all_missing_data_is_reported_before_any_job(reproduce, trial, tmp_path, capsys):
    assert reproduce(*trial, "--datasets=tiny_imagenet,imagenet", "--data-root", tmp_path) == 2
    message = capsys.readouterr().err
    assert "tiny-imagenet-200.zip" in message and "image-net.org" in message
    assert str(tmp_path / "imagenet/train") in message and not (tmp_path / "out").exists()


def test_a_failed_job_stops_no_other(trial, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(local, "start", forked_job)
    with (tmp_path / "trial.yaml").open("a") as file:
        file.write("      Broken: {recipe: guess, set: [optimizer.kwargs.colour=1]}\n")
    assert main(["reproduce", *trial, "--rows=Broken,Untrained", "--parallel=1"]) == 1

    message = capsys.readouterr().err
    assert message.index("FAILED") < message.index("untrained is done")
    [log] = tmp_path.glob("out/runs/*/block-0/job.log")
    assert str(log) in message and "colour" in log.read_text()
    assert "| Broken | failed |" in (tmp_path / "out/table.md").read_text()
    assert {row["method"] for row in results(tmp_path / "out")} == {"Untrained"}


def test_the_same_command_continues_after_a_kill(reproduce, trial):
    arguments = ["table1", *trial[1:], "--rows=W-MSE4", "max_epochs=12", "optimizer.batch_size=32"]
    [job] = plan_of(*arguments).pending()
    launcher = Forked("-m", "guess_solo", "reproduce", *arguments)
    try:
        wait_for((job.folder / "last.ckpt").exists)
    finally:
        os.killpg(launcher.pid, signal.SIGKILL)
        launcher.wait()
    done = torch.load(job.folder / "last.ckpt")["epoch"] + 1
    assert job.needs_training()

    for log in job.folder.glob("logs/*/metrics.csv"):
        log.unlink()
    assert reproduce(*arguments) == 0 and not job.unscored()
    assert len(logged(job.folder, "train_ssl_loss_epoch")) == 12 - done


def test_the_estimate_counts_only_the_training_that_is_left(reproduce, trial):
    arguments = [*trial, "--rows=B-Twins", "max_epochs=4"]
    [job] = plan_of(*arguments).pending()
    assert job.flops_left() == job.flops > 0

    with stopped_after_a_save(3):
        reproduce(*arguments)
    assert job.flops_left() == job.flops / 4

    reproduce(*arguments)
    assert job.flops_left() == 0


@pytest.mark.slow
def test_a_job_on_two_ranks(trial, tmp_path):
    assert main(["reproduce", *trial, "--rows=GUESS-1-E", "--devices=2"]) == 0
    assert "Hardware: 2 x CPU" in (tmp_path / "out/table.md").read_text()


def test_only_a_row_that_trains_needs_images_for_a_batch(reproduce, trial, tmp_path, capsys):
    command = ["quick", *trial[1:], "optimizer.batch_size=64"]
    assert reproduce(*command, "--rows=Patches-512,Quick untrained") == 0
    assert len(results(tmp_path / "out")) == 4
    assert reproduce(*command, "--rows=Quick,Patches") == 2 and not reproduce.ran
    assert "fewer than a batch of 64" in capsys.readouterr().err

"""The stages and their bundle, rehearsed on a CPU."""

import math
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.gpu import __main__ as stages
from benchmarks.gpu import bundle, call, correctness, speed, trainings
from guess_solo.errors import InputError
from guess_solo.experiments.data_sets import find_data_set
from guess_solo.experiments.spec import load_experiment
from guess_solo.runs.folder import read_curve
from guess_solo.training.cost import training_flops
from tests.helpers import ROOT, python, same, weights


def rehearsal(out, images, deadline=math.inf, keys=()):
    return call.Call(out, deadline, f"cifar10={images}", 1, keys, is_rehearsal=True)


def test_a_training_goes_on_over_many_calls_and_ends_as_in_one(images, tmp_path, monkeypatch):
    keys = ["method_kwargs.ae_pretrain_epochs=2", "max_epochs=3"]
    whole = rehearsal(tmp_path / "whole", images, keys=keys)
    assert stages.run_stages(["guess"], whole) == 0

    # Time runs out just after each call has begun its training.
    broken = rehearsal(tmp_path / "broken", images, deadline=1, keys=keys)
    monkeypatch.setattr(call, "time", SimpleNamespace(time=lambda: 0))
    statuses = [stages.run_stages(["guess"], broken) for _ in range(6)]
    assert statuses == [stages.CALL_AGAIN] * 4 + [0, 0]

    [[one], [many]] = (own.table("trainings").rows() for own in (whole, broken))
    assert (one["calls"], many["calls"]) == ("1", "5")
    assert (one["linear"], one["knn"]) == (many["linear"], many["knn"])
    blocks = [next(own.out.glob("runs/*/block-0")) for own in (whole, broken)]
    assert same(*(weights(block / "last.ckpt") for block in blocks))
    assert list(read_curve(blocks[1], "train_ssl_loss_epoch")) == [1, 2, 3]


def test_guess_takes_the_autoencoder_of_guess_e(images, tmp_path, caplog, capsys):
    caplog.set_level("INFO", "guess_solo")
    assert stages.run_stages(["guess_e", "guess"], rehearsal(tmp_path, images)) == 0
    assert caplog.text.count("Taking the pretrained autoencoder") == 1
    *_, header, first, second, ending = capsys.readouterr().out.splitlines()
    assert header.split()[:4] == ["row", "images", "seed", "linear"] and ending == "Done."
    assert (first.split()[0], second.split()[0]) == ("GUESS-1-E", "GUESS-1")


def test_a_failed_part_ends_the_stages_and_alone_is_run_again(images, tmp_path, monkeypatch):
    parts = {"good": ["timeit", "-n1", "-r1"], "bad": ["timeit", "1 / 0"]}
    monkeypatch.setattr(correctness, "parts", lambda _: parts)
    own = rehearsal(tmp_path, images)
    assert stages.run_stages(["correctness", "guess"], own) == 1
    found = {row["part"]: row["found"] for row in own.table("correctness").rows()}
    assert "ZeroDivisionError" in found["bad"]
    assert not own.table("trainings").rows()
    parts["good"], parts["bad"] = parts["bad"], parts["good"]
    assert stages.run_stages(["correctness"], own) == 0
    assert [row["failure"] for row in own.table("correctness").rows()] == ["", ""]


def test_the_candidates_cost_a_fifth_of_barlow_twins_and_see_no_test_image(tmp_path):
    own = call.Call(tmp_path, math.inf, "cifar10", 1, (), is_rehearsal=False)
    source, experiment = find_data_set("cifar10", tmp_path), load_experiment("table1")
    whole = training_flops(trainings._config(experiment, "B-Twins", source, own), 50_000)
    experiment = load_experiment(str(trainings.CANDIDATES))
    for label in experiment.parts[0].rows:
        cfg = trainings._config(experiment, label, source.validating(experiment.validation), own)
        assert cfg.backbone.name == "resnet18" and cfg.data.val_fraction == 0.1
        assert 0.1 < training_flops(cfg, 50_000) / whole <= 0.2, label


def test_the_bundle_has_wheels_of_what_a_machine_lacks(tmp_path):
    usual = bundle.names_in(bundle.HERE / "usual-packages.txt")
    missing = bundle.missing_packages(usual, "3.12")
    assert {"hydra-core", "antlr4-python3-runtime", "pydantic-core", "submitit"} <= missing.keys()
    assert not {"torch", "numpy", "wandb", "imagecodecs"} & missing.keys()
    (listing := tmp_path / "has.txt").write_text("Torch==2.11.0\r\nHydra_Core @ file:///a.whl\r\n")
    missing = bundle.missing_packages(bundle.names_in(listing), "3.12")
    assert {"timm", "aiohttp"} <= missing.keys() and not {"torch", "hydra-core"} & missing.keys()


def test_a_bundles_images_are_found_in_their_archive_and_named_by_their_content(images, tmp_path):
    def described(name, kind, *folders):
        return bundle.describe_images(Path(shutil.make_archive(tmp_path / name, kind, *folders)))

    flat = described("set v1.2", "gztar", images)
    wrapped = described("set v1.2", "zip", images.parent, images.name)
    assert (flat["folder"], wrapped["folder"]) == (".", images.name)
    assert flat["name"].startswith("set-v1.2-") and flat["name"] != wrapped["name"]
    with pytest.raises(InputError, match="train/"):
        described("classes", "tar", images / "train")
    (tmp_path / "junk.zip").write_text("junk")
    with pytest.raises(InputError, match="neither"):
        bundle.describe_images(tmp_path / "junk.zip")


@pytest.mark.slow
def test_a_speed_row_times_epochs_in_a_process_of_its_own(images, tmp_path, monkeypatch):
    rows = [speed.Variant("guess"), speed.Variant("guess", ("optimizer.nam=adam", speed.EAGER))]
    if os.environ.get("SOLO_LEARN"):
        rows.append(speed.Variant(speed.THEIRS, ("data.num_workers=1",)))
    monkeypatch.setattr(speed, "rows", lambda: rows)
    own = rehearsal(tmp_path, images)
    assert stages.run_stages(["speed"], own) == 1
    good, bad, *theirs = own.table("speed").rows()
    assert all(float(row["epoch_seconds"]) > 0 for row in (good, *theirs))
    assert float(good["chores_percent"]) > 0 and "optimizer.nam" in bad["failure"]


@pytest.mark.slow
def test_a_bundle_runs_a_stage_elsewhere(images, tmp_path):
    archive = shutil.make_archive(tmp_path / "colours v1.2", "zip", images.parent, images.name)
    (has := tmp_path / "has.txt").write_text(python("-m", "pip", "list").stdout)
    version = python("-V").stdout.split()[1].rpartition(".")[0]
    flags = [f"--images={archive}", f"--has={has}", f"--python={version}"]
    python("-m", "benchmarks.gpu.bundle", *flags, f"--out={tmp_path / 'bundle'}", cwd=ROOT)
    command = ["bundle/run.py", "--rehearse", "--stages=barlow_twins"]
    first, again = (python(*command, cwd=tmp_path).stdout for _ in range(2))
    assert "Unpacking" in first and "Unpacking" not in again and again.endswith("Done.\n")
    [row] = call.CsvFile(tmp_path / "results/gpu/trainings-rehearsal.csv").rows()
    assert row["images"].startswith("colours-v1.2-") and float(row["knn"]) > 50

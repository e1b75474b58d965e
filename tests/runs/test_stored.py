"""A run of each format, as its release wrote it. Both are on the digits, with block 0 finished.

Format 1 is GUESS, whose block 1 stopped in the autoencoder's phase. The transfer of block 0
stopped after 3 of its 6 steps. Format 2 is a student joined to a tiny teacher of random weights,
whose block 1 stopped after one of its two epochs.
"""

import json
import shutil

import pytest
import torch
from PIL import Image

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.runs.checkpoints import load_backbone
from guess_solo.runs.folder import Run
from tests.helpers import ROOT, evaluate, logged, train


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path, dirs_exist_ok=True)
    return Run(tmp_path / "run")


def test_it_gives_the_same_features_and_scores(run, tmp_path):
    expected = json.loads((tmp_path / "expected.json").read_text())
    backbone = load_backbone(run.checkpoint_path(0)).eval()
    [features] = backbone(torch.linspace(-1, 1, 768).view(1, 3, 16, 16))
    assert features.tolist() == pytest.approx(expected["features"], abs=1e-4)
    report = evaluate(run, ["ensemble.size=1"])
    for name in ("linear", "knn"):
        assert report[name]["vote"] == pytest.approx(expected[name], abs=0.5)


def test_its_classifier_is_used_as_it_is(run, tmp_path):
    expected, stored = json.loads((tmp_path / "expected.json").read_text()), run.classifier_path
    before = stored.read_bytes()
    Image.linear_gradient("L").save(tmp_path / "ramp.png")
    result = guess_solo.load(run.path, ["ensemble.size=1"]).predict(tmp_path / "ramp.png")
    assert result.probabilities[0] == pytest.approx(expected["probabilities"], abs=1e-4)
    assert stored.read_bytes() == before


def test_its_list_of_images_is_read(run):
    run.inventory_path.write_text('{"oak/1.jpg": ["oak", 7], "2.jpg": [null, null]}')
    run.check_images({"oak/1.jpg": ("oak", 7), "2.jpg": (None, None)})
    with pytest.raises(InputError, match=r"1 edited: oak/1\.jpg"):
        run.check_images({"oak/1.jpg": ("oak", 8), "2.jpg": (None, None)})


def test_it_continues(run, tmp_path):
    finished = run.checkpoint_path(0).read_bytes()
    train(run.config_path, f"checkpoint.dir={tmp_path}")
    assert run.is_finished(1) and run.checkpoint_path(0).read_bytes() == finished
    assert logged(run.block_path(1), "ae_pretrain_epoch") == [0, 1]
    first, second = logged(run.block_path(1), "train_ssl_loss_epoch")
    assert second < first


def test_its_transfer_continues(run, tmp_path, capsys):
    task = ["--task=segmentation", "--data=shapes", "max_steps=6", "checkpoint_steps=3"]
    assert main(["transfer", str(run.path), f"--out={tmp_path / 'transfer'}", *task]) == 0
    assert "Continuing after step 3" in capsys.readouterr().err
    assert "mask_ap50" in json.loads((tmp_path / "transfer/metrics.json").read_text())


@pytest.fixture
def joined(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-2", tmp_path, dirs_exist_ok=True)
    return Run(tmp_path / "run")


def test_format_2_gives_the_same_features_answers_and_verdict(joined, tmp_path):
    expected, before = (
        json.loads((tmp_path / "expected.json").read_text()),
        joined.classifier_path.read_bytes(),
    )
    model, ramp = guess_solo.load(joined.path, ["ensemble.size=1"]), Image.linear_gradient("L")
    assert model.embed(ramp).embeddings[0] == pytest.approx(expected["features"], abs=1e-4)
    assert model.predict(ramp).probabilities[0] == pytest.approx(
        expected["probabilities"], abs=1e-3
    )
    assert joined.classifier_path.read_bytes() == before
    assert model.evaluate()["verdict"]["run"]["value"] == pytest.approx(expected["verdict"], abs=1)


def test_format_2_continues_without_its_teachers_file(joined, tmp_path):
    train(joined.config_path, f"checkpoint.dir={tmp_path}")
    assert joined.is_finished(1)
    assert len(guess_solo.load(joined.path).backbones) == 2

import json
import shutil
import sys

import pytest
import torch

from guess_solo.cli import main
from guess_solo.detection import splits
from guess_solo.detection.module import FineTuning
from guess_solo.detection.shapes import draw_samples
from tests.helpers import in_chromium, logged, same, weights
from tests.processes import on_two_ranks
from tests.samples import write_coco

MACHINE = ["accelerator=cpu", "precision=32-true", "data.num_workers=0"]
BRIEF = ["--task=segmentation", "--data=shapes", "max_steps=7", "checkpoint_steps=3", *MACHINE]


def transfer(run, out, *args):
    return main(["transfer", str(run.path), f"--out={out}", *map(str, args)])


def scores(out):
    return json.loads((out / "metrics.json").read_text())


@pytest.mark.parametrize("architecture", ["c4", pytest.param("fpn", marks=pytest.mark.slow)])
def test_a_small_detector_overfits(pretrained, tmp_path, monkeypatch, architecture):
    monkeypatch.setattr(splits, "draw_samples", lambda *_, **__: draw_samples(4, seed=0))
    options = [*BRIEF, "max_steps=250", "checkpoint_steps=500", f"architecture={architecture}"]
    assert transfer(pretrained, tmp_path, *options) == 0
    assert scores(tmp_path)["ap50"] > 80 and scores(tmp_path)["mask_ap50"] > 80
    assert logged(tmp_path, "val_mask_ap50") == [pytest.approx(scores(tmp_path)["mask_ap50"])]


def test_a_stopped_transfer_ends_as_an_unbroken_one(pretrained, tmp_path, monkeypatch, capsys):
    options = [*BRIEF, "accumulate_grad_batches=2"]
    assert transfer(pretrained, tmp_path / "whole", *options) == 0
    step = FineTuning.training_step

    def fail(self, *args):
        if self.global_step == 4:
            raise OSError("Stopped.")
        return step(self, *args)

    with monkeypatch.context() as patch:
        patch.setattr(FineTuning, "training_step", fail)
        assert transfer(pretrained, tmp_path / "broken", *options) == 2
    for done in (3, 7):
        assert transfer(pretrained, tmp_path / "broken", *options) == 0
        assert f"Continuing after step {done}" in capsys.readouterr().err
        assert same(*(weights(tmp_path / name / "last.ckpt") for name in ("whole", "broken")))
        assert scores(tmp_path / "whole") == scores(tmp_path / "broken")
    final = weights(tmp_path / "whole/last.ckpt")
    assert final["detector.roi_heads.box_head.1.num_batches_tracked"] == 14


def test_own_data_and_its_report(pretrained, tmp_path, capsys):
    def rename(content):
        content["categories"][0]["name"] = "<b>disc</b> 円"

    file = write_coco(tmp_path / "own/a.json", tmp_path / "own", draw_samples(10, seed=0), rename)
    small = ["min_sizes=[48]", "test_size=96", "batch_size=2", "rois=8", "proposals=9"]
    arguments = ["--task=segmentation", "--data", file, "max_steps=2", *small, *MACHINE]
    run = shutil.copytree(pretrained.path, tmp_path / "run")
    assert main(["transfer", *map(str, (run, *arguments))]) == 0
    out = run / "block-0/segmentation"
    assert scores(out)["data"] == {"train_images": 8, "val_images": 2}
    with in_chromium(out / "report.html") as page:
        assert "<b>disc</b> 円" in page.locator("tbody th").all_inner_texts()
        assert page.locator("img").count() and not page.locator("b").count()

    assert transfer(pretrained, out, *arguments, "lr=0.1") == 2
    assert "another transfer (lr: 0.02 -> 0.1)" in capsys.readouterr().err
    write_coco(file, file.parent, draw_samples(10, seed=1))
    assert transfer(pretrained, out, *arguments) == 2
    assert "another transfer (annotations" in capsys.readouterr().err


def test_refusals(pretrained, tmp_path, capsys, monkeypatch):
    for args, message in [
        (["--block=1"], "block-1 is not a finished block"),
        (["max_step=1"], "Did you mean max_steps"),
        (["data=1"], "data is a section"),
        ([f"--data={tmp_path}"], "neither VOC's XML files nor COCO's"),
        ([f"--out={pretrained.block_path(0)}"], "holds other files"),
    ]:
        assert transfer(pretrained, tmp_path, *BRIEF, *args) == 2
        assert message in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    assert transfer(pretrained, tmp_path, *BRIEF) == 2
    assert "'.[detection]'" in capsys.readouterr().err


def test_a_missing_tensor_is_an_error(pretrained, tmp_path, capsys):
    run = shutil.copytree(pretrained.path, tmp_path / "run")
    checkpoint = torch.load(run / "block-0/last.ckpt")
    del checkpoint["state_dict"]["backbone.layers.3.1.running_var"]
    torch.save(checkpoint, run / "block-0/last.ckpt")
    assert main(["transfer", str(run), *BRIEF]) == 2
    assert "1 missing, such as layers.3.1.running_var" in capsys.readouterr().err


def test_two_ranks_score_what_one_does_with_their_weights(pretrained, tmp_path):
    options = [*BRIEF, "max_steps=80", "checkpoint_steps=40", f"--out={tmp_path}"]
    on_two_ranks("-m", "guess_solo", "transfer", pretrained.path, *options, "devices=2")
    shared = scores(tmp_path)
    assert transfer(pretrained, tmp_path, *options) == 0
    assert scores(tmp_path) == shared and shared["ap50"] > 0

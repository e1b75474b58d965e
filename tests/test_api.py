"""Training from Python, on images of every kind."""

import logging
import os
import runpy
import signal
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import guess_solo
from examples.new_source import Waves
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.methods import Guess
from guess_solo.solo.discovery import IS_MAIN
from guess_solo.solo.lightning import pl
from tests.helpers import logged, same, train, weights
from tests.processes import on_two_ranks


@pytest.fixture
def small(tiny):
    """`tiny`, without its images."""
    return [
        item for item in tiny if not item.startswith(("data.dataset", "data.train", "data.val"))
    ]


def test_it_trains_what_the_command_does_from_a_folder_or_a_dataset(tiny, small, images):
    expected = weights(train("guess_cpu", *tiny).checkpoint_path(0))
    tensors = {split: ImageFolder(images / split, ToTensor()) for split in ("train", "val")}
    for name, given in {
        "folder": images,
        "pillow": ImageFolder(images / "train"),
        "dict": tensors,
    }.items():
        model = guess_solo.pretrain("guess_cpu", [*small, f"name={name}"], given)
        assert same(weights(model.path / "block-0/last.ckpt"), expected)
        assert model.predict(images / "val/red/0.png").classes.tolist() == ["blue", "green", "red"]
    assert model.evaluate()["data"]["val_images"] == 18


def test_a_run_on_arrays_is_used_later_and_continues_on_the_same_ones(small, images, capsys):
    pixels = np.stack([np.asarray(image) for image, _ in ImageFolder(images / "train")])
    config = {"defaults": ["guess_cpu", "_self_"], "seed": 1}
    path = guess_solo.pretrain(config, small, pixels).path
    assert len(guess_solo.pretrain(config, [*small, "ensemble.size=2"], pixels).backbones) == 2
    pixels[7, 0, 0] += 1
    with pytest.raises(InputError, match="1 edited: 7"):
        guess_solo.pretrain(config, small, pixels)

    assert main(["evaluate", str(path)]) == 2 and "came from Python" in capsys.readouterr().err
    assert main(["evaluate", str(path), "--data", str(images)]) == main(["report", str(path)]) == 0
    labelled = [(pixels[0], "first"), (pixels[-1], "last")]
    assert guess_solo.load(path).predict(pixels[[-1, 0]], labelled).vote.tolist() == [
        "last",
        "first",
    ]
    assert guess_solo.load(path).predict(pixels[0]).vote.tolist() == ["first"]


@pytest.mark.parametrize(
    "options",
    [
        "method=guess",
        "method=guess_plus data.pipeline=solo augmentations.0.crop_size=[8,12]",
        "method=orbit_joint data.affine.size=2 backbone.name=test_resnet",
    ],
)
def test_other_channels_and_sizes_go_from_training_to_a_model_card(small, tmp_path, options):
    pixels = np.random.default_rng(0).random((32, 10, 14, 5), np.float32) * np.arange(1, 6) / 5
    small = [item for item in small if "test_resnet" not in options or "width" not in item]
    model = guess_solo.pretrain("guess_cpu", [*small, *options.split()], pixels)
    assert model.preprocess.mean == pytest.approx(np.arange(1, 6) / 10, abs=0.01)

    _, card, _ = model.export("safetensors", tmp_path / "model.safetensors")
    program = card.read_text().split("```")[1].removeprefix("python")
    exec(program.replace("model.safetensors", str(tmp_path / "model.safetensors")), names := {})
    theirs = names["model"](names["preprocess"](pixels[3].astype("f"))[None]).detach()
    np.testing.assert_allclose(model.embed(pixels[3]).embeddings, theirs, atol=1e-4)
    with pytest.raises(InputError, match=r"3 channel\(s\), and 5 are expected"):
        model.embed(Image.new("RGB", (9, 9)))


def test_the_examples_script_learns_its_waves(tmp_path, monkeypatch, capsys):
    options = ["max_epochs=6", "evaluation.probe_epochs=50", f"checkpoint.dir={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["train.py", *options, "accelerator=cpu", "precision=32"])
    scores = runpy.run_module("examples.train", run_name="__main__")["scores"]
    assert scores["knn"]["vote"] > scores["untrained"]["knn"]["vote"] + 15
    assert capsys.readouterr().out.count("degrees") == 4


@pytest.mark.skipif(IS_MAIN, reason="The example imports the release's Lightning.")
def test_the_examples_own_trainer_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = runpy.run_module("examples.own_trainer", run_name="__main__")["trainer"]
    first, last = logged(tmp_path / "trained_models", "train_ssl_loss_epoch", "lightning_logs")
    assert last < 0.9 * first and trainer.global_step == 36


def fit_with_lightnings_defaults(options):
    method, data = guess_solo.prepare("guess_cpu", [*options, "devices=2"], Waves())
    trainer = pl.Trainer(accelerator="cpu", devices=2, max_epochs=1)
    trainer.fit(method, data)
    assert trainer.global_step == 600 // (2 * 100)


def test_a_users_trainer_shares_each_batch_between_its_ranks_once(small, tmp_path):
    on_two_ranks(fit_with_lightnings_defaults, [*small, "optimizer.batch_size=100"], cwd=tmp_path)


def test_a_notebook_sees_progress_and_survives_an_interrupt(tiny, monkeypatch, capsys):
    log, step = logging.getLogger("guess_solo"), Guess.training_step
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(log, "level", logging.NOTSET)

    def interrupted(self, *args):
        if self.current_epoch:
            os.kill(os.getpid(), signal.SIGINT)
        return step(self, *args)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Guess, "training_step", interrupted)
        guess_solo.pretrain("guess_cpu", tiny)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    guess_solo.pretrain("guess_cpu", tiny)
    assert "Resuming block-0" in capsys.readouterr().err


def test_it_works_inside_another_hydra_application(tiny, tmp_path):
    import hydra

    (tmp_path / "theirs.yaml").write_text("answer: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        method, _ = guess_solo.prepare({"defaults": ["guess_e"]}, tiny)
        assert method.cfg.method == "guess_e" and hydra.compose("theirs").answer == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (torch.randn(20, 3, 8, 8), "None of the 20 images"),
        (iter([]), "Cannot take images from list_iterator"),
        ({"test": []}, "needs the key train"),
        ([], "no images"),
    ],
)
def test_refusals(small, given, message):
    with pytest.raises(InputError, match=message):
        guess_solo.pretrain("guess_cpu", small, given)
    with pytest.raises(InputError, match="as a list"):
        guess_solo.pretrain("guess_cpu", "max_epochs=1")

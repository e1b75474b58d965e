"""`guess-solo evaluate` on checkpoints that belong to no run."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import guess_solo
from guess_solo.cli import main
from guess_solo.evaluation import evaluate_ensemble
from guess_solo.methods import Guess
from guess_solo.solo.backbones import Architecture
from guess_solo.solo.lightning import pl
from tests.helpers import ROOT, random_batch, stopped_after_a_save, train, weights
from tests.theirs import CIFAR10, save_as_their_script, under

NARROW = Architecture("narrow", 12, kwargs={"width": 4})
QUICK = "evaluation.probe_epochs=10"


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        assert main(["evaluate", *map(str, arguments), "--out=scores.json"]) == 0
        return json.loads(Path("scores.json").read_text())

    return command


def protocols(report):
    return {key: report.get(key) for key in ("linear", "knn", "few_shot")}


def test_bare_checkpoints_get_the_figures_of_their_run(evaluate, trained, digits):
    bare = [shutil.copy(trained / f"block-{k}/last.ckpt", f"seed={k}.ckpt") for k in range(3)]
    run = shutil.copytree(trained, "run")
    theirs = evaluate(run, "--data", digits, "--shots=2")
    ours = evaluate(bare[0], "--data", digits, *bare[1:], "--shots=2")
    torch.testing.assert_close(protocols(ours), protocols(theirs))
    assert ours["data"] == theirs["data"] and len(set(ours["knn"]["blocks"])) > 1
    assert [entry["path"] for entry in ours["checkpoints"]] == bare


@pytest.mark.parametrize(
    "stored", ["format-1/run", "format-2/run", "format-3/run", "format-3-adapted/one-label"]
)
def test_so_do_those_of_every_format(evaluate, digits, stored):
    run = shutil.copytree(ROOT / "tests/stored" / stored, "run")
    bare = [shutil.copy(p, f"{p.parent.name}.ckpt") for p in sorted(Path(run).glob("*/last.ckpt"))]
    theirs, ours = (evaluate(*what, "--data", digits, QUICK) for what in ([run], bare))
    torch.testing.assert_close(protocols(ours), protocols(theirs))


def test_different_methods_vote_each_with_its_own_preprocessing(
    evaluate, trained, digits, tmp_path
):
    resnet = Architecture("resnet18", 8, "solo")
    file = save_as_their_script(tmp_path / "byol", resnet, dataset="cifar10")
    report = evaluate(trained, file, "--data", digits, QUICK)
    assert [entry["method"] for entry in report["checkpoints"]] == [*["guess"] * 3, "byol"]

    network = resnet.build()
    network.load_state_dict(weights(file, "backbone."))
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(*CIFAR10)])
    loaders = (DataLoader(ImageFolder(digits / split, steps), 256) for split in ("train", "val"))
    expected = evaluate_ensemble([network], *loaders, probe_epochs=10)
    assert report["knn"]["blocks"][3] == expected["knn"]["vote"]
    alone = evaluate(shutil.copytree(trained, "run"), "--data", digits)
    assert report["knn"]["blocks"][:3] == alone["knn"]["blocks"]


def test_the_keys_that_a_refusal_names_are_enough(evaluate, digits, capsys):
    state = under("model.", Architecture("resnet18", 32, "small").build().state_dict())
    torch.save({"state_dict": state}, "mine.ckpt")
    assert main(["evaluate", "mine.ckpt", f"--data={digits}"]) == 2
    [keys] = (line for line in capsys.readouterr().err.splitlines() if "backbone.name=" in line)
    [entry] = evaluate("mine.ckpt", "--data", digits, QUICK, *shlex.split(keys))["checkpoints"]
    assert (entry["backbone"]["stem"], entry["preprocessing"]["crop"]) == ("small", 32)


def test_keys_fill_in_only_what_a_checkpoint_leaves_open(evaluate, digits, tmp_path, capsys):
    described = save_as_their_script(tmp_path / "byol", Architecture("narrow", 16))
    torch.save(NARROW.build().state_dict(), "plain.pt")
    keys = ["backbone.name=narrow", "backbone.kwargs.width=4", "augmentations.0.crop_size=12"]
    keys += ["augmentations.0.mean=0.5", "augmentations.0.std=0.25", QUICK]
    first, second = evaluate(described, "plain.pt", "--data", digits, *keys)["checkpoints"]
    assert (first["preprocessing"]["crop"], second["preprocessing"]["crop"]) == (16, 12)
    assert second["preprocessing"]["mean"] == [0.5] * 3 != first["preprocessing"]["mean"]
    assert "keeps its own augmentations.0.crop_size, 16" in capsys.readouterr().err


def own_trainer():
    return pl.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_progress_bar=False)


def test_a_checkpoint_of_the_users_own_trainer(evaluate, tiny, digits):
    trainer = own_trainer()
    trainer.fit(*guess_solo.prepare("guess_cpu", tiny))
    [entry] = evaluate(trainer.checkpoint_callback.best_model_path, "--data", digits)["checkpoints"]
    assert entry["method"] == "guess"


def test_with_the_users_own_loader_only_the_normalisation_is_asked_for(evaluate, digits, capsys):
    config = {
        "backbone": {"name": "narrow", "kwargs": {"width": 4}},
        "augmentations": [{"crop_size": 12, "num_crops": 2}],
        "optimizer": {"batch_size": 16, "lr": 1e-3},
        "method_kwargs": {"ae_pretrain_epochs": 1, "proj_hidden_dim": 8, "proj_output_dim": 8},
        "data": {"num_classes": 3},
    }
    trainer = own_trainer()
    trainer.fit(Guess(config), DataLoader([random_batch()], None))
    command = [trainer.checkpoint_callback.best_model_path, f"--data={digits}", QUICK]
    assert main(["evaluate", *command]) == 2
    message = capsys.readouterr().err
    assert "augmentations.0.mean=" in message and "backbone.name" not in message
    assert evaluate(*command, "augmentations.0.mean=0", "augmentations.0.std=1")["knn"]["vote"] > 20


def test_keys_may_name_the_images(evaluate, digits, tmp_path):
    file = save_as_their_script(tmp_path / "byol", NARROW)
    assert evaluate(file, "data.dataset=digits", QUICK)["data"]["val_images"] == 597
    assert evaluate(file, f"data.train_path={digits}", QUICK)["data"]["val_images"] == 120


def test_an_unfinished_checkpoint_is_named(evaluate, tiny, digits, capsys):
    with stopped_after_a_save():
        train("guess_cpu", *tiny)
    assert evaluate("run/block-0/last.ckpt", "--data", digits)["unfinished"] == [0]
    assert "had not finished: run/block-0/last.ckpt" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{file}", "with --data"),
        ("{file} {file} --data={data}", "named twice"),
        ("{file} gone.ckpt --data={data}", "no run or checkpoint gone.ckpt"),
        ("{file} ep=3.ckpt --data={data}", "no run or checkpoint ep=3.ckpt"),
        ("{file.parent} --data={data}", "Name a checkpoint, as"),
        ("{file.parent.parent} --data={data}", "Name a checkpoint, as"),
        ("{file} --data={data} backbone.nme=x", "These keys do: backbone.name"),
        ("{file.parent}/args.json --data={data}", "args.json is damaged"),
        ("{file} --data={data} --untrained", "needs one run's folder"),
        ("{file} --data={data} --out={file}", "is an input"),
        ("{file} --data={data} max_epochs=3", "cannot set max_epochs"),
        ("{supervised} --data={data}/train", "has learnt from labels"),
    ],
)
def test_refusals(digits, tmp_path, capsys, arguments, message):
    file = save_as_their_script(tmp_path / "byol", NARROW)
    supervised = save_as_their_script(tmp_path / "supcon", NARROW, "supcon")
    words = arguments.format(file=file, supervised=supervised, data=digits).split()
    assert main(["evaluate", *words]) == 2
    assert message in capsys.readouterr().err

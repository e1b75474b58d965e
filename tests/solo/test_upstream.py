"""Against a checkout of solo-learn's main branch, which SOLO_LEARN names."""

import json
import runpy

import pytest
import torch

from guess_solo.cli import main
from guess_solo.config.schedule import Schedule
from guess_solo.optim.optimizers import create_optimizer, create_scheduler
from guess_solo.runs.checkpoints import load_backbone, read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import untrained_backbone
from guess_solo.training.configuring import load_config
from tests.helpers import BASELINES, ROOT, assert_learnt, python, same, weights, with_backbone

pytestmark = pytest.mark.upstream


@pytest.fixture
def their_script(solo_learn, images, tmp_path):
    """Runs the unmodified script, and returns the newest checkpoint with the script's output."""

    def run(*arguments):
        result = python(
            solo_learn / "main_pretrain.py",
            *arguments,
            "data.dataset=custom",
            f"data.train_path={images / 'train'}",
            "data.val_path=null",
            "data.num_workers=0",
            "augmentations.0.crop_size=12",
            "method_kwargs.proj_hidden_dim=16",
            "method_kwargs.proj_output_dim=8",
            "++method_kwargs.ae_pretrain_epochs=2",
            "optimizer.batch_size=8",
            "accelerator=cpu",
            cwd=tmp_path,
        )
        newest = max(tmp_path.rglob("*.ckpt"), key=lambda path: path.stat().st_mtime)
        return newest, result.stdout + result.stderr

    return run


def test_their_script_and_recipe_train_guess_on_two_ranks(their_script):
    # The script takes the length of `devices`, and Lightning its value: "02" suits both.
    path, output = their_script(
        *("--config-path", "scripts/pretrain/cifar", "--config-name", "barlow.yaml"),
        *("method=guess", "augmentations=symmetric", "wandb.enabled=false", "max_epochs=1"),
        *("devices='02'", "sync_batchnorm=false", "precision=32"),
    )
    checkpoint = read_checkpoint(path)
    assert checkpoint["guess_solo"]["solo_learn"] == "main" and checkpoint["global_step"] == 3
    assert checkpoint["callbacks"]["AutoencoderPretraining"] == {"epochs_done": 2, "finished": True}
    assert "Autoencoder:" in output and load_backbone(path).num_features == 512


def test_their_own_methods_checkpoint_starts_our_run(their_script, tiny):
    path, _ = their_script(
        *("--config-path", "scripts/pretrain/cifar", "--config-name", "barlow.yaml"),
        *("augmentations=symmetric", "wandb.enabled=false", "max_epochs=1"),
        *("devices='1'", "sync_batchnorm=false", "precision=32"),
    )
    cfg = load_config(
        "guess_cpu", [*with_backbone(tiny, "resnet18"), f"backbone.checkpoint='{path}'"]
    )
    theirs = torch.load(path, weights_only=False)["state_dict"]
    ours = untrained_backbone(cfg).state_dict()
    assert same(ours, {key: theirs[f"backbone.{key}"] for key in ours})


def test_one_command_votes_their_scripts_checkpoints(their_script, images, tmp_path):
    recipe = "--config-name", "guess", "max_epochs=1", "scheduler.name=none"
    paths = [their_script(*recipe, f"method={method}")[0] for method in ("guess", "barlow_twins")]
    # SimSiam's checkpoint holds its pickled optimiser and schedule.
    paths += their_script(
        "--config-name", "simsiam", "max_epochs=1", "scheduler.name=warmup_cosine"
    )[:1]
    out = tmp_path / "scores.json"
    assert main(["evaluate", *map(str, paths), f"--data={images}", f"--out={out}"]) == 0
    report = json.loads(out.read_text())
    assert [entry["method"] for entry in report["checkpoints"]] == [
        "guess",
        "barlow_twins",
        "simsiam",
    ]
    assert {entry["backbone"]["stem"] for entry in report["checkpoints"]} == {"standard"}
    assert report["knn"]["vote"] == 100


def test_our_methods_start_from_the_backbone_that_theirs_do(solo_learn):
    script = """
import torch
from omegaconf import DictConfig
from guess_solo.config.compose import compose
from guess_solo.methods import METHODS

for dataset, size, backbone in [
    ("custom", 32, "{name: resnet18}"),
    ("cifar100", 32, "{name: resnet50}"),
    ("stl10", 64, "{name: resnet18, kwargs: {zero_init_residual: true}}"),
    ("cifar10", 32, "{name: vit_tiny, kwargs: {patch_size: 8, img_size: 32}}"),
    ("custom", 32, "{name: wide_resnet28w2}"),
]:
    keys = [f"data.dataset={dataset}", f"augmentations.0.crop_size={size}", f"backbone={backbone}"]
    images, features = torch.randn(2, 3, size, size), []
    for method in ("barlow_twins", "guess"):
        values = compose("guess", [*keys, f"method={method}"])
        values["data"] |= {"num_classes": 10, "num_large_crops": 2, "num_small_crops": 0}
        torch.manual_seed(0)
        features.append(METHODS[method](DictConfig(values)).backbone.eval()(images))
    assert torch.equal(*features), backbone
"""
    python("-c", script, cwd=ROOT, PYTHONPATH=solo_learn)


def test_their_script_takes_our_recipe_and_resumes_without_pretraining(their_script):
    path, output = their_script("--config-name", "guess_cpu", "max_epochs=1")
    assert "Autoencoder:" in output
    resume = f"+resume_from_checkpoint='{path}'"
    path, output = their_script("--config-name", "guess_cpu", "max_epochs=2", resume)
    assert "Autoencoder:" not in output and read_checkpoint(path)["global_step"] == 12


def test_we_fill_in_what_their_base_class_does(solo_learn):
    script = """
from omegaconf import DictConfig
from solo.methods.base import BaseMethod
from guess_solo.solo.module import plain, solo_config

def bare():
    views = [{"crop_size": 32, "num_crops": 2}]
    sections = {"backbone": {"name": "resnet18"}, "optimizer": {"lr": 1}, "scheduler": {}}
    return DictConfig(sections | {"augmentations": views})

theirs, ours = plain(BaseMethod.add_and_assert_specific_cfg(bare())), plain(solo_config(bare()))
assert theirs == {key: ours[key] for key in theirs}
"""
    python("-c", script, cwd=ROOT, PYTHONPATH=solo_learn)


def test_both_versions_train_the_same_weights(tiny, tmp_path, solo_learn):
    methods = BASELINES | {"guess": [], "guess_e": []}
    # Adam would blow rounding errors up wherever a gradient is zero.
    common = [*tiny, "optimizer.name=sgd", "optimizer.lr=0.01"]
    for version, path in (("1.0.2", ""), ("main", solo_learn)):
        runs = [[*common, f"name={version}/{m}", f"method={m}", *own] for m, own in methods.items()]
        script = f"from tests.helpers import train\nfor run in {runs}: train('guess_cpu', *run)"
        python("-c", script, cwd=ROOT, PYTHONPATH=path)

    for method in methods:
        runs = {version: Run(tmp_path / version / method) for version in ("1.0.2", "main")}
        paths = {version: run.checkpoint_path(0) for version, run in runs.items()}
        assert all(read_checkpoint(paths[v])["guess_solo"]["solo_learn"] == v for v in paths)
        torch.testing.assert_close(
            *map(weights, paths.values()),
            rtol=0,
            atol=1e-4,
            msg=lambda m, name=method: f"{name}: {m}",
        )
        for run in runs.values():
            assert_learnt(run)


@pytest.mark.parametrize("clip_lr", [False, True])
@pytest.mark.parametrize("exclude", [False, True])
def test_lars_and_warmup_cosine_are_theirs(solo_learn, clip_lr, exclude):
    lars = runpy.run_path(solo_learn / "solo/utils/lars.py")["LARS"]
    cosine = runpy.run_path(solo_learn / "solo/utils/lr_scheduler.py")[
        "LinearWarmupCosineAnnealingLR"
    ]
    settings = {"lr": 0.3, "weight_decay": 0.01, "momentum": 0.9, "eta": 0.02}
    settings |= {"clip_lr": clip_lr, "exclude_bias_n_norm": exclude}

    def fit(is_ours):
        torch.manual_seed(0)
        layer, inputs = torch.nn.Linear(4, 3), torch.randn(8, 4)
        if is_ours:
            optimizer = create_optimizer(
                "lars", [{"params": layer.parameters()}], False, **settings
            )
            schedule = Schedule(name="warmup_cosine", warmup_epochs=2, min_lr=0.01)
            scheduler = create_scheduler(schedule, optimizer, steps_per_epoch=3, steps=15)
        else:
            optimizer = lars(layer.parameters(), **settings)
            scheduler = cosine(optimizer, 6, 15, warmup_start_lr=3e-5, eta_min=0.01)
        for _ in range(15):
            optimizer.zero_grad()
            layer(inputs).square().mean().backward()
            optimizer.step()
            scheduler.step()
        return layer.state_dict()

    torch.testing.assert_close(fit(True), fit(False))


@pytest.mark.slow
def test_the_whole_suite_passes_on_main(solo_learn):
    workers = ["--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
    suite = ["-m", "pytest", "-m", "not slow and not upstream", *workers]
    python(*suite, cwd=ROOT, timeout=20 * 60, PYTHONPATH=solo_learn)

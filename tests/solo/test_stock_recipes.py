"""solo-learn's other methods, and its own recipes."""

import pytest

from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from guess_solo.solo.baselines import METHODS, ONLY_ON_MAIN
from guess_solo.solo.discovery import IS_MAIN
from guess_solo.training.configuring import load_config
from tests.helpers import (
    ROOT,
    assert_learnt,
    logged,
    python,
    same,
    stopped_after_a_save,
    train,
    weights,
    with_backbone,
)
from tests.processes import Forked

LARS = ["optimizer.name=lars", "optimizer.kwargs.exclude_bias_n_norm=true", "optimizer.lr=1"]
QUEUE, PREDICTOR = "queue_size: 32", "pred_hidden_dim: 8"
OTHERS = {
    "byol": PREDICTOR,
    "deepclusterv2": "num_prototypes: [3, 5]",
    "dino": "num_prototypes: 6, clip_grad: 1",
    "mocov2plus": f"{QUEUE}, temperature: 0.2",
    "nnbyol": f"{QUEUE}, {PREDICTOR}",
    "nnclr": f"{QUEUE}, {PREDICTOR}, temperature: 0.2",
    "nnsiam": f"{QUEUE}, {PREDICTOR}",
    "ressl": f"{QUEUE}, temperature_q: 0.1, temperature_k: 0.04",
    "vicreg": "",
}


@pytest.mark.parametrize("name", OTHERS)
def test_it_trains_with_the_stock_optimiser_and_resumes_exactly(tiny, name):
    options = [*tiny, *LARS, f"method={name}", f"method_kwargs={{{OTHERS[name]}}}"]
    unbroken = train("barlow_twins_cpu", *options, "name=unbroken")
    with stopped_after_a_save():
        train("barlow_twins_cpu", *options)
    run = train("barlow_twins_cpu", *options)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    assert_learnt(run)
    if name == "deepclusterv2":
        first, second = logged(unbroken.block_path(0), "train_ssl_loss_epoch")
        assert first == 0 < second


@pytest.mark.parametrize("name", ["mocov2plus", "nnbyol", "nnclr", "nnsiam", "ressl"])
def test_a_queue_that_the_batch_does_not_divide_is_named_with_one_that_trains(tiny, name):
    options = [*tiny, f"method={name}", f"method_kwargs={{{OTHERS[name]}}}", "max_steps=2"]
    options += ["method_kwargs.queue_size=1024", "optimizer.batch_size=12"]
    with pytest.raises(InputError, match=r"Set method_kwargs\.queue_size=1020,"):
        train("barlow_twins_cpu", *options)
    with pytest.raises(InputError, match="the whole batch, 24"):
        load_config("barlow_twins_cpu", [*options, "method_kwargs.queue_size=1020", "devices=2"])
    assert_learnt(train("barlow_twins_cpu", *options, "method_kwargs.queue_size=1020"))


@pytest.mark.parametrize("views", [1, 3])
@pytest.mark.parametrize("name", ["mocov2plus", "nnclr", "vicreg"])
def test_a_method_of_two_views_says_so(tiny, name, views):
    options = [f"method={name}", f"method_kwargs={{{OTHERS[name]}}}"]
    with pytest.raises(InputError, match=f"{name} needs augmentations with two views"):
        train("barlow_twins_cpu", *tiny, *options, f"augmentations.0.num_crops={views}")


@pytest.mark.parametrize("backbone", ["vit_tiny_patch16_224", "vit_tiny"])
def test_a_vit_takes_small_views(tiny, backbone):
    views = "augmentations=[{crop_size: [12, 12], num_crops: 2}, {crop_size: 6, num_crops: 2}]"
    options = [*with_backbone(tiny, backbone), "backbone.kwargs.patch_size=4", views, "max_steps=1"]
    assert_learnt(train("simclr", *options, "data.val_path=null"))


def test_idle_keys_are_named_and_typos_refused(caplog):
    stock = ["augmentations.0.color_jitter.enabled=false", "method_kwargs.temperature=0.2"]
    cfg = load_config("simsiam", [*stock, "data.format=dali", "dali.device=gpu", "wandb_cfg=x"])
    assert cfg == load_config("simsiam") and "DALI" in caplog.text
    assert "wandb_cfg, method_kwargs.temperature, color_jitter.enabled" in caplog.text
    with pytest.raises(InputError, match=r"color_jitter\.enable\b"):
        load_config("simsiam", ["augmentations.0.color_jitter.enable=true"])


def test_wandb_without_a_login_logs_offline(tiny, tmp_path, offline_wandb, monkeypatch):
    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    command = ["pretrain", "--config", "barlow_twins_cpu", *tiny, "wandb.enabled=true"]
    output = Forked("-m", "guess_solo", *command, HOME=tmp_path, NETRC=tmp_path / "none").output()
    assert "no login" in output and list(tmp_path.glob("run/block-0/wandb/offline-run-*"))


@pytest.mark.skipif(IS_MAIN, reason="Main has them.")
@pytest.mark.parametrize("name", ONLY_ON_MAIN)
def test_a_method_that_only_main_has_says_how_to_get_it(name):
    assert name not in METHODS
    with pytest.raises(InputError, match=r"^[^\n]*git clone[^\n]*PYTHONPATH\.$"):
        load_config("simclr", [f"method={name}"])


def train_each_cifar_recipe(recipes, options):
    for path in recipes.glob("*/*.y*ml"):
        is_small = path.parent.name.startswith("cifar")
        if IS_MAIN or not path.stem.startswith(ONLY_ON_MAIN):
            has_typo = "queue_size: 98340" in path.read_text()  # No batch of theirs divides that.
            cfg = load_config(path, ["method_kwargs.queue_size=98304"] * has_typo)
            # The batch is cut to what W-MSE needs, and the clusters to what it can fill.
            own = {"wmse": ["optimizer.batch_size=128"]}.get(cfg.method, [])
            own += ["method_kwargs.num_prototypes=[4]", "data.max_orbits=8"] * (
                cfg.method == "deepclusterv2"
            )
            if is_small:
                assert_learnt(train(path, *options, *own, f"name={path.parent.name}/{path.stem}"))


@pytest.mark.slow
@pytest.mark.upstream
@pytest.mark.parametrize(("is_main", "count"), [(True, 19), (False, 14)])
def test_all_its_recipes_compose_and_those_for_cifar_train(solo_learn, tmp_path, is_main, count):
    options = [
        *("data.dataset=digits", "data.num_workers=0", "accelerator=cpu", "wandb.enabled=false"),
        *("optimizer.batch_size=8", "max_epochs=2", "limit_train_batches=1", "limit_val_batches=1"),
        *("scheduler.warmup_epochs=0", f"checkpoint.dir={tmp_path}"),
    ]
    script = (
        "from pathlib import Path; from tests.solo.test_stock_recipes import *;"
        f"train_each_cifar_recipe(Path({str(solo_learn)!r}, 'scripts/pretrain'), {options})"
    )
    python("-c", script, cwd=ROOT, PYTHONPATH=solo_learn if is_main else "")
    assert sum(Run(path).is_finished(0) for path in tmp_path.glob("cifar/*")) == count

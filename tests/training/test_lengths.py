"""What a user is told, and spared, when a run's length is not the recipe's."""

import pytest

from guess_solo.cli import main
from guess_solo.config.fingerprint import fingerprint
from guess_solo.errors import InputError
from guess_solo.training import cost, ensemble
from guess_solo.training.configuring import load_config
from guess_solo.training.cost import training_flops
from tests.helpers import train


@pytest.mark.parametrize(
    ("words", "epochs"),
    [
        ("guess", 250),
        ("guess max_epochs=4000", 250),
        ("guess max_epochs=100", 25),
        ("guess scale=cpu", 1),
        ("guess_e scale=cpu", 1),
        ("barlow_twins_cpu method=guess", 1),
        ("barlow_twins_autoencoder", 500),
        ("barlow_twins_autoencoder scale=cpu", 2),
        ("guess scale=cpu method_kwargs.ae_pretrain_epochs=250", 250),
        ("guess method_kwargs.ae_pretrain_epochs=0", 0),
    ],
)
def test_the_autoencoders_pretraining_shrinks_with_the_run(words, epochs):
    recipe, *overrides = words.split()
    assert load_config(recipe, overrides).method_kwargs["ae_pretrain_epochs"] == epochs


def test_the_cpu_scale_gives_the_cpu_recipe():
    assert fingerprint(load_config("guess", ["scale=cpu"])) == fingerprint(load_config("guess_cpu"))


def test_a_begun_run_keeps_its_pretraining(tiny):
    train("guess", *tiny, "method_kwargs.ae_pretrain_epochs=3", "max_epochs=1")
    assert train("guess", *tiny, "max_epochs=1").config.method_kwargs["ae_pretrain_epochs"] == 3


@pytest.mark.parametrize(
    ("words", "is_long"),
    [("", True), ("scale=cpu", False), ("max_epochs=1 limit_train_batches=1", False)],
)
def test_a_long_run_on_a_cpu_is_announced_before_its_data(
    tmp_path, monkeypatch, capsys, words, is_long
):
    def refuse(_):
        raise InputError("No data.")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ensemble, "named_splits", refuse)
    monkeypatch.setattr(cost, "seconds_here", lambda cfg, flops, threads: flops / 2e11)
    assert main(["pretrain", "--config", "guess.yaml", "accelerator=cpu", *words.split()]) == 2
    printed = capsys.readouterr().err
    assert ("would take about" in printed) == is_long
    assert not is_long or ("80 days" in printed and "add scale=cpu" in printed)


def test_limits_on_the_steps_count():
    def flops(*overrides):
        return training_flops(load_config("barlow_twins_cpu", overrides), 2560)

    assert flops("max_steps=15") == flops("limit_train_batches=5") == pytest.approx(flops() / 2)


@pytest.mark.parametrize(
    ("words", "key"),
    [
        ("scheduler.name=warmup_cosine", "warmup_epochs=10"),
        ("scheduler.name=printed scheduler.initial_lr=0.01", "initial_epochs=20"),
        ("scheduler.name=warmup_cosine scheduler.warmup_epochs=1 max_steps=2", "warmup_epochs=1"),
        ("scheduler.name=warmup_cosine scheduler.warmup_epochs=1", None),
    ],
)
def test_a_warm_up_that_outlasts_the_run_is_named(tiny, caplog, words, key):
    train("barlow_twins_cpu", *tiny, *words.split())
    assert f"scheduler.{key} lasts through" in caplog.text if key else "lasts" not in caplog.text


def test_a_key_of_another_schedule_is_named(caplog):
    load_config("barlow_twins", ["scheduler.warmup_epochs=10"])
    assert "warmup_epochs has no effect with scheduler.name=warmup_constant" in caplog.text

import shutil

import pytest
import torch

from guess_solo.errors import InputError
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.training.feeding import block_seed
from tests.helpers import logged, same, stopped_after_a_save, train, weights


@pytest.mark.parametrize(
    "recipe",
    ["guess", "guess_e", "barlow_twins", "barlow_twins_gaussian", "barlow_twins_autoencoder"],
)
def test_each_recipe_learns_and_leaves_a_whole_run(tiny, recipe):
    longer = ["max_epochs=8", "optimizer.lr=0.1"]
    run = train(recipe, *tiny, "method_kwargs.ae_pretrain_epochs=1", *longer)
    name = "train_barlow_loss_epoch" if recipe == "barlow_twins" else "train_ssl_loss_epoch"
    losses = logged(run.block_path(0), name)
    assert len(losses) == 8 and losses[-1] < 0.7 * losses[0]
    assert len(logged(run.block_path(0), "val_acc1")) == 8  # solo-learn's online probe

    checkpoint = torch.load(run.path / "block-0/last.ckpt", weights_only=True)
    assert checkpoint["guess_solo"]["format_version"] == 4
    assert "backbone.layers.0.0.weight" in checkpoint["state_dict"]
    assert checkpoint["state_dict"]["backbone.layers.1.0.weight"].is_contiguous(
        memory_format=torch.channels_last
    )
    assert run.read_config().method == recipe


def test_a_larger_size_trains_only_the_new_blocks(tiny):
    run = train("guess_cpu", *tiny)
    written = run.checkpoint_path(0).stat().st_mtime_ns
    train("guess_cpu", *tiny, "ensemble.size=3")
    assert run.checkpoint_path(0).stat().st_mtime_ns == written

    grown = [weights(run.checkpoint_path(block)) for block in range(3)]
    at_once = train("guess_cpu", *tiny, "ensemble.size=3", "name=at_once")
    assert all(same(grown[block], weights(at_once.checkpoint_path(block))) for block in range(3))
    assert not same(grown[0], grown[1]) and not same(grown[1], grown[2])

    assert train("guess_cpu", *tiny).read_config().ensemble.size == 3


def test_a_block_is_the_ordinary_run_of_its_seed(tiny):
    ensemble = train("guess_cpu", *tiny, "ensemble.size=2")
    alone = train("guess_cpu", *tiny, "name=alone", f"seed={block_seed(5, 1)}")
    assert same(weights(ensemble.checkpoint_path(1)), weights(alone.checkpoint_path(0)))


def test_neighbouring_seeds_share_no_block():
    assert len({block_seed(seed, block) for seed in range(20) for block in range(10)}) == 200


def test_shared_views_multiply_the_steps_and_fix_the_size(tiny):
    shared = [*tiny, "ensemble.shared_views=true"]
    run = train("guess_cpu", *shared, "ensemble.size=2")
    assert [read_checkpoint(run.checkpoint_path(k))["global_step"] for k in range(2)] == [12, 12]
    with pytest.raises(InputError, match="shared_views: 2 -> 3"):
        train("guess_cpu", *shared, "ensemble.size=3")


# Checkpoints 1 and 2 are written within the autoencoder's pretraining, and 3 at its end.
@pytest.mark.parametrize(
    ("method", "stop_at", "workers"),
    [
        ("guess", 1, 0),
        ("guess", 3, 0),
        ("guess", 4, 0),
        ("guess", 4, 1),
        ("guess", 2, 1),
        ("guess_e", 4, 0),
        ("barlow_twins_autoencoder", 4, 0),
        ("barlow_twins_gaussian", 1, 0),
        ("barlow_twins", 1, 0),
    ],
)
def test_a_resumed_run_ends_like_an_unbroken_one(tiny, method, stop_at, workers):
    options = [*tiny, f"method={method}", "method_kwargs.ae_pretrain_epochs=3", "max_epochs=3"]
    unbroken = train("guess_cpu", *options, "name=unbroken")

    with stopped_after_a_save(stop_at):
        train("guess_cpu", *options)
    resumed = train("guess_cpu", *options, f"data.num_workers={workers}")

    assert same(weights(resumed.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    for column in ("ae_pretrain_loss", "val_acc1"):
        assert logged(resumed.block_path(0), column) == logged(unbroken.block_path(0), column)


@pytest.mark.parametrize(
    "limit", ["max_steps=4", "checkpoint.frequency=5", "accumulate_grad_batches=2"]
)
def test_the_last_step_is_always_saved(tiny, limit):
    assert train("guess_cpu", *tiny, limit).is_finished(0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("method_kwargs.beta=0.5", r"method_kwargs.beta: 0.01 -> 0.5"),
        ("augmentations.0.grayscale.prob=1", r"augmentations.0.grayscale.prob: 0.1 -> 1"),
        ("seed=1", "seed: 5 -> 1"),
        ("devices=2", "batch_size x devices: 16 -> 32"),
        ("auto_resume.enabled=false", "auto_resume is off"),
    ],
)
def test_a_changed_config_is_refused_and_changes_nothing(tiny, change, message):
    run = train("guess_cpu", *tiny)
    config = run.config_path.read_text()
    with pytest.raises(InputError, match=message):
        train("guess_cpu", *tiny, change)
    assert run.config_path.read_text() == config


def test_the_stored_config_continues_its_run(tiny):
    run = train("guess_cpu", *tiny)
    assert train(run.config_path, "ensemble.size=2").is_finished(1)


def test_a_checkpoint_can_start_a_longer_run(tiny):
    start = train("guess_cpu", *tiny).checkpoint_path(0)
    longer = train(
        "guess_cpu", *tiny, "name=longer", "max_epochs=3", f"resume_from_checkpoint={start}"
    )
    assert longer.is_finished(0) and len(logged(longer.block_path(0), "val_acc1")) == 1
    for change, message in [
        ("max_epochs=2", "already had 2"),
        ("method=guess_e", "not of guess_e"),
    ]:
        with pytest.raises(InputError, match=message):
            train("guess_cpu", *tiny, "name=other", change, f"resume_from_checkpoint={start}")


def test_a_flat_folder_trains_without_labels(tiny, images, tmp_path):
    shutil.copytree(images / "train/red", tmp_path / "flat")
    run = train("guess_cpu", *tiny, f"data.train_path={tmp_path / 'flat'}", "data.val_path=null")
    assert all(tensor.isfinite().all() for tensor in weights(run.checkpoint_path(0)).values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optimizer.batch_size=64", "48 training images, fewer than a batch of 64"),
        ("data.fraction=0.25", "12 training images"),
        ("optimizer.batch_size=1", "at least 2"),
    ],
)
def test_an_unusable_batch_is_refused_before_anything_is_written(tiny, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train("guess_cpu", *tiny, change)
    assert not (tmp_path / "run").exists()

import pytest
import torch

from guess_solo.data.batched import BatchedViews
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import pl
from guess_solo.training.block import create_method, prepare_block
from guess_solo.training.configuring import load_config
from guess_solo.training.images import load_images
from guess_solo.training.trainer import create_trainer
from tests.helpers import (
    BASELINES,
    Waits,
    build,
    random_batch,
    stopped_after_a_save,
    train,
    weights,
)


@pytest.mark.parametrize(
    "method",
    ["guess", "guess_e", "barlow_twins", "barlow_twins_gaussian", "barlow_twins_autoencoder"],
)
def test_views_and_step_never_wait_for_the_device(tiny, method):
    cfg = load_config("guess_cpu", tiny)
    views = BatchedViews(load_images(cfg)[0], cfg.augmentations, torch.device("cpu"))
    model = build("barlow_twins_cpu", *tiny, f"method={method}", "~method_kwargs.lamb")
    with Waits() as waits:
        model.training_step(views.batch([(i, i) for i in range(16)]), 0).backward()
    assert not waits.seen


def test_solo_learns_own_step_would(tiny):
    model = build("barlow_twins_cpu", *tiny, *BASELINES["barlow_twins"])
    stock = next(c for c in type(model).__mro__ if c.__module__.startswith("solo."))
    with Waits() as waits:
        stock.training_step(model, random_batch(), 0)
    assert waits.seen


def is_fused(run):
    [optimizer] = read_checkpoint(run.checkpoint_path(0))["optimizer_states"]
    return {bool(group["fused"]) for group in optimizer["param_groups"]} == {True}


def test_adam_is_fused_unless_gradients_are_clipped(tiny):
    assert is_fused(train("guess_cpu", *tiny))
    clipped = ["name=clipped", "gradient_clip_val=1", "precision=bf16-mixed"]
    assert not is_fused(train("guess_cpu", *tiny, *clipped))


@pytest.mark.parametrize("is_last_first", [False, True])
def test_a_resume_may_change_the_memory_layout(tiny, is_last_first):
    first, then = (
        f"performance.disable_channel_last={b}" for b in (not is_last_first, is_last_first)
    )
    options = [*tiny, "optimizer.kwargs.eps=0.01"]  # Or Adam would blow rounding errors up.
    unbroken = train("barlow_twins_cpu", *options, first, "name=unbroken")
    with stopped_after_a_save():
        train("barlow_twins_cpu", *options, first)
    resumed = train("barlow_twins_cpu", *options, then)
    both = (weights(run.checkpoint_path(0), "backbone.") for run in (resumed, unbroken))
    torch.testing.assert_close(*both, rtol=0, atol=2e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_frozen_autoencoders_decoder_leaves_the_gpu(tiny):
    cfg, places = load_config("guess_cpu", [*tiny, "method=guess_e", "accelerator=cuda"]), set()

    def look(trainer, model):
        for name, parameter in model.autoencoders[0].named_parameters():
            places.add((name.startswith("decoder."), parameter.device.type))

    watch = pl.callbacks.LambdaCallback(on_train_epoch_end=look)
    with create_trainer(cfg, Run.of(cfg), 0, [watch]) as trainer:
        trainer.fit(*prepare_block(cfg, 0, load_images(cfg)))
    assert places == {(True, "cpu"), (False, "cuda")}


@pytest.mark.slow
def test_compiling_changes_neither_keys_nor_weights(tiny):
    options = [*tiny, "optimizer.name=sgd", "method_kwargs.ae_pretrain_epochs=0"]
    eager = train("guess_cpu", *options, "name=eager")
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled = train("guess_cpu", *options, "performance.compile=true")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before
    both = (weights(run.checkpoint_path(0)) for run in (compiled, eager))
    torch.testing.assert_close(*both, rtol=0, atol=1e-3)


@pytest.mark.parametrize("method", ["guess", "barlow_twins"])
@pytest.mark.parametrize("kind", ["cpu", "mps"])
def test_mps_gets_no_channels_last(tiny, monkeypatch, method, kind):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    cfg = load_config("guess_cpu", [*tiny, f"method={method}", f"accelerator={kind}"])
    model, seen = create_method(cfg, 0, 3), []
    model.backbone.layers[1][1].register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    model(random_batch()[1][0])
    assert seen[0].is_contiguous() == (kind == "mps")

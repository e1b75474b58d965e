import pytest
import torch

from guess_solo import callbacks
from tests.helpers import logged, same, train, weights


@pytest.fixture
def steps(monkeypatch):
    """The rate and the decoder's output type at each step of the pretraining."""
    record, step = [], callbacks._step

    def recording(trainer, model, optimizer, *rest):
        rate = optimizer.param_groups[0]["lr"]
        with model.autoencoder.decoder.register_forward_hook(
            lambda *args: record.append((rate, args[2].dtype))
        ):
            return step(trainer, model, optimizer, *rest)

    monkeypatch.setattr(callbacks, "_step", recording)
    return record


def test_the_autoencoder_learns_and_logs_each_epoch(tiny):
    run = train(
        "guess_cpu", *tiny, "method_kwargs.ae_pretrain_epochs=12", "method_kwargs.ae_lr=0.01"
    )
    losses = logged(run.block_path(0), "ae_pretrain_loss")
    assert len(losses) == 12 and losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)]
)
def test_it_takes_the_trainers_precision_and_batches(tiny, steps, precision, dtype):
    train("guess_cpu", *tiny, f"precision={precision}", "limit_train_batches=2")
    assert steps == [(1e-3, dtype)] * 2


def test_the_printed_schedule(tiny, steps):
    schedule = [
        "scheduler.name=printed",
        "scheduler.ae_initial_epochs=1",
        "scheduler.initial_epochs=1",
    ]
    run = train(
        "guess_cpu", *tiny, *schedule, "method_kwargs.ae_pretrain_epochs=2", "log_every_n_steps=1"
    )
    assert [rate for rate, _ in steps] == [0.1] * 3 + [1e-3] * 3
    rates = logged(run.block_path(0), "lr-Adam/backbone")
    assert rates == pytest.approx([0.15] * 3 + [0.01 * 16 / 256] * 3)


def test_no_pretraining(tiny, steps):
    run = train("guess_cpu", *tiny, "method_kwargs.ae_pretrain_epochs=0")
    assert run.is_finished(0) and not steps


def test_it_shows_progress(tiny, capsys):
    train("guess_cpu", *tiny, "enable_progress_bar=true")
    assert "Autoencoder:   0%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("method", "is_frozen"),
    [("guess", False), ("guess_e", True), ("barlow_twins_autoencoder", True)],
)
def test_what_stays_fixed_after_pretraining(tiny, method, is_frozen):
    block = train("guess_cpu", *tiny, f"method={method}", "checkpoint.keep_prev=true").block_path(0)
    first, last = block / "epoch-0.ckpt", block / "last.ckpt"
    assert same(weights(first, "autoencoders."), weights(last, "autoencoders.")) == is_frozen
    assert not same(weights(first, "backbone."), weights(last, "backbone."))
    if method == "barlow_twins_autoencoder":
        assert weights(first)["target"].any() and same(
            weights(first, "target"), weights(last, "target")
        )


def test_two_copies_are_equal_after_pretraining(tiny):
    run = train("guess_cpu", *tiny, "method_kwargs.ae_copies=2", "method_kwargs.ae_frozen=true")
    first, second = (weights(run.checkpoint_path(0), f"autoencoders.{k}.") for k in range(2))
    assert same(first, second) and first["encoder.layers.0.1.num_batches_tracked"] == 3

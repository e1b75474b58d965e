import pytest
import torch
import torch.nn.functional as F

from guess_solo.errors import InputError
from guess_solo.methods.registry import method_class
from guess_solo.solo import repairs
from guess_solo.solo.baselines import METHODS
from tests.helpers import (
    BASELINES,
    assert_learnt,
    build,
    logged,
    random_batch,
    same,
    stopped_after_a_save,
    train,
    weights,
)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_is_solo_learns_class_and_can_be_ensembled(tiny, name):
    assert issubclass(method_class(name), METHODS[name])
    assert METHODS[name].__module__.startswith("solo.methods.")
    options = [f"method={name}", *BASELINES[name], "ensemble.size=2", "precision=bf16-mixed"]
    run = train("barlow_twins_cpu", *tiny, *options)
    assert all(tensor.isfinite().all() for tensor in weights(run.checkpoint_path(1)).values())
    assert len(logged(run.block_path(1), "train_ssl_loss_epoch")) == 2
    assert_learnt(run)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_resumes_to_the_same_weights(tiny, name):
    options = [*tiny, f"method={name}", *BASELINES[name]]
    unbroken = train("barlow_twins_cpu", *options, "name=unbroken")
    with stopped_after_a_save():
        train("barlow_twins_cpu", *options)
    resumed = train("barlow_twins_cpu", *options)
    assert same(weights(resumed.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))


def test_barlow_twins_keeps_solo_learns_loss_and_gradient(tiny):
    options = [*tiny, "method_kwargs.scale_loss=0.1", "method_kwargs.lamb=0.3"]
    ours, theirs = build("barlow_twins_cpu", *options), build("barlow_twins_cpu", *options)
    loss = ours.training_step(random_batch(), 0)
    expected = METHODS["barlow_twins"].training_step(theirs, random_batch(), 0)
    torch.testing.assert_close(loss, expected)
    gradients = [
        torch.autograd.grad(value, list(model.parameters()))
        for value, model in ((loss, ours), (expected, theirs))
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_the_common_loss_leaves_the_online_probe_out(tiny):
    model = build("barlow_twins_cpu", *tiny)
    model.training_step(random_batch(), 0)
    torch.testing.assert_close(model.logged["train_ssl_loss"], model.logged["train_barlow_loss"])


def test_simclr_is_the_contrastive_loss(tiny):
    model, batch = (
        build("barlow_twins_cpu", *tiny, "method=simclr", *BASELINES["simclr"]),
        random_batch(),
    )
    model.training_step(batch, 0)
    z = F.normalize(torch.cat([model(view)["z"] for view in batch[1]]))
    logits = (z @ z.T / 0.1).fill_diagonal_(-torch.inf)
    expected = F.cross_entropy(logits, torch.arange(32).roll(16))
    torch.testing.assert_close(model.logged["train_nce_loss"], expected)


def test_wmse_whitens_and_trains_through_its_last_view(tiny):
    white = repairs._whiten(
        torch.randn(2, 20, 3) @ torch.tensor([[1.0, 2, 0], [0, 1, 3], [0, 0, 2]]), 0
    )
    torch.testing.assert_close(white[1].T.cov(), torch.eye(3), atol=1e-3, rtol=0)

    model = build("barlow_twins_cpu", *tiny, "method=wmse", *BASELINES["wmse"])
    indices, _, labels = random_batch()
    views = [torch.randn(16, 3, 12, 12, requires_grad=True) for _ in range(4)]
    model.training_step((indices, views, labels), 0).backward()
    assert all(view.grad.any() for view in views)


def test_baseline_refusals(tiny):
    with pytest.raises(InputError, match="must divide"):
        build("barlow_twins_cpu", *tiny, "method=wmse")
    with pytest.raises(InputError, match="two views"):
        build("barlow_twins_cpu", *tiny, "augmentations.0.num_crops=3")

import pytest
import torch
import torch.nn.functional as F

from guess_solo.errors import InputError
from guess_solo.losses import barlow_twins_loss, similarity_loss
from tests.helpers import build, logged, random_batch, same, stopped_after_a_save, train, weights

DUAL = "method_kwargs.loss=dual"


def test_the_loss_follows_its_definition_and_leaves_the_target_alone():
    generator = torch.Generator().manual_seed(0)
    z, h = (torch.randn(6, d, generator=generator).double().requires_grad_() for d in (4, 9))
    ours, theirs = z - z.mean(dim=0), (h - h.mean(dim=0)) / h.std(dim=0)
    gaps = F.cosine_similarity(ours[:, None], ours, 2) - F.cosine_similarity(
        theirs[:, None], theirs, 2
    )
    loss = similarity_loss(z, h)
    torch.testing.assert_close(loss, gaps.square().mean(), atol=1e-5, rtol=0)
    loss.backward()
    assert z.grad.any() and h.grad is None
    with pytest.raises(InputError, match="equally many rows"):
        similarity_loss(z, h[1:])


def test_a_step_is_barlow_twins_and_the_similarities(tiny):
    model = build("guess_cpu", *tiny, DUAL, "method_kwargs.ae_frozen=true")
    model.training_step(batch := random_batch(), 0)
    z, h = [model(view)["z"] for view in batch[1]], map(model.target, batch[1])
    expected = barlow_twins_loss(*z, lamb=0.01) + 10 * 8 * sum(map(similarity_loss, z, h)) / 2
    torch.testing.assert_close(model.logged["train_ssl_loss"], expected)


@pytest.mark.parametrize("view", ["whole", "same"])
def test_a_teachers_similarities_are_learnt_and_resume_exactly(tiny, networks, view):
    keys = [*tiny, DUAL, "method_kwargs.target=teacher", f"teacher.view={view}", "max_epochs=6"]
    keys += [f"teacher.networks=[{networks['teacher']}]", "teacher.size=32"]
    unbroken = train("guess_cpu", *keys, "name=unbroken")
    with stopped_after_a_save(2):
        train("guess_cpu", *keys)
    run = train("guess_cpu", *keys)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    first, *_, last = logged(unbroken.block_path(0), "train_similarity_epoch")
    kept = torch.load(run.checkpoint_path(0))["callbacks"]["Preparation"]["kept"]
    assert last < first and (kept is not None) == (view == "whole")


@pytest.mark.parametrize("key", ["target=gaussian", "autoencoder=none", "coupled=true"])
def test_what_it_cannot_draw_towards(tiny, key):
    with pytest.raises(InputError, match="loss=dual"):
        build("guess_cpu", *tiny, DUAL, f"method_kwargs.{key}")

"""Each option's training step, against the reference losses."""

import pytest
import torch
import torch.nn.functional as F

import guess_solo.methods
from guess_solo.errors import InputError
from tests import reference
from tests.helpers import build, random_batch


def step(tiny, method, **options):
    """The model after one backward pass, its self-supervised loss, its views and projections."""
    overrides = [f"method_kwargs.{key}={value}" for key, value in options.items()]
    model, batch = build("guess_cpu", *tiny, f"method={method}", *overrides), random_batch()
    loss = model.training_step(batch, 0)
    loss.backward()
    views = batch[1]
    return (
        model,
        (loss - model.logged["train_class_loss"]).item(),
        views,
        [model(x)["z"] for x in views],
    )


def autoencode(model, views):
    results = [model.autoencoders[0](x) for x in views]
    error = sum(F.mse_loss(output, x) for (_, output), x in zip(results, views, strict=True))
    return [encoding.latent for encoding, _ in results], error, [output for _, output in results]


def has_gradient(module):
    return any(p.grad is not None and p.grad.any() for p in module.parameters())


def close(value):
    return pytest.approx(value.item(), rel=1e-4)


def test_all_are_registered_subclasses_of_solo_learns_base():
    import solo.methods

    for name in ("guess", "guess_e", "barlow_twins_gaussian", "barlow_twins_autoencoder"):
        method = solo.methods.METHODS[name]
        assert issubclass(method, solo.methods.BaseMethod)
        assert method.__name__ in guess_solo.methods.__all__


def test_guess_is_equation_1(tiny):
    model, loss, views, z = step(tiny, "guess", alpha=0.7, beta=0.3)
    h, error, _ = autoencode(model, views)
    assert loss == close(reference.equation_1(*z, *h, 0.3) + 0.7 * error)
    assert all(p.grad is not None for p in model.parameters())
    optimised = {p for group in model.learnable_params for p in group["params"]}
    assert optimised == set(model.parameters())


@pytest.mark.parametrize("method", ["guess", "guess_e"])
@pytest.mark.parametrize("coupled", [False, True])
def test_only_coupling_lets_the_whitening_loss_train_the_autoencoder(tiny, method, coupled):
    model, *_ = step(tiny, method, alpha=0, coupled=coupled, ae_frozen=False)
    assert has_gradient(model.autoencoders) == coupled


def test_algorithm_1(tiny):
    model, loss, views, z = step(tiny, "guess", loss="algorithm_1", beta=0.3)
    h, _, outputs = autoencode(model, views)
    error = sum(
        (x - reference.standardise(y)).square().sum() for x, y in zip(views, outputs, strict=True)
    )
    whitening = reference.algorithm_1(*z, *h, 0.3)
    assert loss == close(whitening + error)
    assert (model.logged["train_invariance"] + model.logged["train_redundancy"]).item() == close(
        whitening
    )
    assert model.options.coupled


def test_two_copies_take_one_view_each(tiny):
    one, *_ = step(tiny, "guess")
    two, *_ = step(tiny, "guess", ae_copies=2)
    both, a, b = (ae.to_latent.weight.grad for ae in [*one.autoencoders, *two.autoencoders])
    assert not torch.allclose(a, b)
    torch.testing.assert_close(a + b, both)


def test_without_an_autoencoder_guess_is_barlow_twins(tiny):
    model, loss, _, z = step(tiny, "guess", autoencoder="none", beta=0.3)
    assert loss == close(reference.barlow(*z, 0.3))
    assert not list(model.target.parameters()) and not model.configure_callbacks()


def test_the_vaes_divergence_is_part_of_the_loss(tiny):
    losses = [
        step(tiny, "guess", autoencoder="variational", vae_kl_weight=w)[1] for w in (0, 50, 100)
    ]
    assert losses[1] > losses[0]
    assert losses[2] - losses[1] == pytest.approx(losses[1] - losses[0], rel=1e-2)


def test_guess_e_runs_the_frozen_encoder_on_one_view(tiny):
    model, loss, views, z = step(tiny, "guess_e", beta=0.3)
    h, _, _ = autoencode(model, views)
    assert loss == close(reference.guess_e(*z, h[0], 0.3))

    calls = []
    for name, part in model.autoencoders[0].named_children():
        part.register_forward_hook(lambda *_, name=name: calls.append(name))
    model.training_step(random_batch(), 0)
    assert calls == ["encoder", "to_latent"]
    assert not any(p.requires_grad for p in model.autoencoders.parameters())


def test_guess_e_with_a_learning_autoencoder(tiny):
    model, loss, views, z = step(tiny, "guess_e", beta=0.3, ae_frozen=False)
    h, error, _ = autoencode(model, views)
    assert loss == close(reference.guess_e(*z, h[0], 0.3) + 0.2 * error)


def test_equation_2_to_the_letter(tiny):
    model, loss, views, (z_a, _) = step(tiny, "guess_e", loss="equation_2", beta=0.3)
    (h_a, _), error, _ = autoencode(model, views)
    assert loss == close(reference.equation_1(z_a, z_a, h_a, h_a, 0.3) + 0.2 * error)


def test_the_gaussian_target_is_symmetric_standard_normal_and_saved(tiny):
    model, loss, _, z = step(tiny, "barlow_twins_gaussian", proj_output_dim=200, scale_loss=0.5)
    target = model.state_dict()["target"]
    assert torch.equal(target, target.T)
    assert (target.mean().item(), target.std().item()) == pytest.approx((0, 1), abs=0.03)
    assert loss == close(0.5 * reference.barlow(*z, 0.005, target))


def test_the_autoencoder_target_is_the_correlation_over_a_pass(tiny):
    model = build("barlow_twins_autoencoder", *tiny)
    batch = random_batch(32)
    model.after_pretraining(zip(*(x.split(8) for x in batch[1]), strict=True))
    h, _, _ = autoencode(model, batch[1])
    target = reference.corr(*h)
    torch.testing.assert_close(model.state_dict()["target"], target.float(), atol=1e-4, rtol=0)

    model.training_step(batch, 0)
    z = [model(x)["z"] for x in batch[1]]
    assert model.logged["train_ssl_loss"].item() == close(reference.barlow(*z, 0.005, target))


def test_labels_do_not_reach_the_backbone_and_are_not_needed(tiny):
    indices, views, labels = random_batch()
    gradients = []
    for targets in (labels, torch.full_like(labels, -1)):
        model = build("guess_cpu", *tiny)
        loss = model.training_step((indices, views, targets), 0)
        loss.backward()
        assert loss.isfinite() and model.classifier.weight.grad.isfinite().all()
        gradients.append([p.grad for p in model.backbone.parameters()])
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_other_than_two_views_are_refused(tiny):
    with pytest.raises(InputError, match="two views"):
        build("guess_cpu", *tiny, "augmentations.0.num_crops=3")

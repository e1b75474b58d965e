import itertools

import pytest
import torch
import torch.nn.functional as F

from guess_solo.cli import main
from guess_solo.config.fingerprint import fingerprint
from guess_solo.errors import InputError
from guess_solo.losses.sketch import sketch, sketch_width
from guess_solo.training.configuring import load_config
from tests.helpers import build, logged, train


def standardised(x):
    return (x - x.mean(dim=0)) / (x.var(dim=0, correction=0) + 1e-5).sqrt()


@pytest.mark.parametrize("views", [2, 4])
@pytest.mark.parametrize("recipe", ["guess_plus_cpu", "barlow_twins_tuned_cpu"])
def test_a_step_is_the_documented_loss(tiny, recipe, views):
    model = build(recipe, *tiny, f"augmentations.0.num_crops={views}")
    images = list(torch.randn(views, 16, 3, 12, 12))
    model.training_step((torch.arange(16), images, torch.arange(16) % 3), 0)

    features = [model.backbone(view) for view in images]
    z = [standardised(model.projector(own)) for own in features]
    pairs = [
        (1 - (a.T @ b / 16).diagonal()).square().mean() for a, b in itertools.combinations(z, 2)
    ]
    within = sum(own.T @ own / 16 for own in z) / views
    expected = sum(pairs) / len(pairs) + 12.8 * (within * (1 - torch.eye(8))).square().mean()
    if recipe == "guess_plus_cpu":
        target = standardised(sketch(torch.cat(images)))
        expected += F.mse_loss(model.decoder(torch.cat(features)), target)
    torch.testing.assert_close(model.logged["train_ssl_loss"], expected)


@pytest.mark.parametrize("size", [4, 32, 224])
def test_a_sketch_tells_direction_and_not_contrast(size):
    ramp = torch.linspace(-9, 9, size).expand(1, 3, size, size)
    across, stronger, down, flat = sketch(torch.cat([ramp, 3 * ramp, ramp.mT, 0 * ramp]))
    assert len(across) == sketch_width(3) and not flat.any()
    shares = torch.tensor([1, 0, 0.5**0.5, 0.5**0.5]).repeat_interleave(16) * 4 / (1 + 2**0.5)
    torch.testing.assert_close(across[:64], shares, atol=0.06, rtol=0)
    torch.testing.assert_close(stronger[:64], shares, atol=0.06, rtol=0)
    torch.testing.assert_close(down[:32], across[:32].roll(16))
    assert across[64] < 0 < across[65]


def test_it_trains_its_decoder_and_has_a_report(tiny):
    run = train("guess_plus_cpu", *tiny, "max_epochs=10", "optimizer.lr=0.1")
    first, *_, last = logged(run.block_path(0), "train_reconstruction_epoch")
    assert last < 0.9 * first
    assert main(["report", str(run.path)]) == 0


def test_the_pair_differs_in_the_decoder_and_the_steps_that_pay_for_it():
    plus, tuned = (
        fingerprint(load_config(f"{name}_cpu")) for name in ("guess_plus", "barlow_twins_tuned")
    )
    differences = {key for key in plus if plus[key] != tuned.get(key)}
    assert differences == {"method", "method_kwargs.sketch_weight", "limit_train_batches"}


def test_refusals(tiny):
    with pytest.raises(InputError, match="two views or more"):
        build("guess_plus_cpu", *tiny, "augmentations.0.num_crops=1")
    with pytest.raises(InputError, match="leaves no batch"):
        train("guess_plus_cpu", *tiny, "optimizer.batch_size=40")

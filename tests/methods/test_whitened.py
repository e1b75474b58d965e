import torch

from guess_solo.losses.batch import whiten
from tests.helpers import build, logged, random_batch, train


def test_whitening_decorrelates_all_views_by_one_map():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(400, 4, generator=generator) @ (torch.eye(4) + 0.5) + 3
    a, b, again = whiten(rows[:200], rows[200:], rows[:200])
    torch.testing.assert_close(torch.cat([a, b, again]).T.cov(), torch.eye(4), atol=1e-3, rtol=0)
    assert torch.equal(a, again)
    assert not whiten(torch.ones(5, 3))[0].any()


def test_the_target_whitens_the_latents_of_the_same_autoencoder(tiny):
    target = build("guess_cpu", *tiny, "method_kwargs.autoencoder=whitened").target
    views = random_batch()[1]
    torch.testing.assert_close(target.features(views)[0], whiten(*map(target, views)))


def test_a_whitened_latent_shrinks_the_target(tiny):
    plain, whitened = (
        train("guess_cpu", *tiny, f"name={kind}", f"method_kwargs.autoencoder={kind}").block_path(0)
        for kind in ("plain", "whitened")
    )
    assert logged(whitened, "train_target_rms")[-1] < logged(plain, "train_target_rms")[-1]
    assert 1 < logged(plain, "train_projector_rank")[-1] <= 8

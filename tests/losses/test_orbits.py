import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from guess_solo.errors import InputError
from guess_solo.losses import orbit_loss
from guess_solo.losses.orbits import mine_negatives


def naive_triplet(z_a, z_b, orbits, margin):
    rows = [*zip(z_a, z_b, orbits, strict=True), *zip(z_b, z_a, orbits, strict=True)]
    total = 0
    for anchor, positive, orbit in rows:
        near = ((anchor - positive) ** 2).sum()
        far = [((anchor - other) ** 2).sum() for other, _, owner in rows if owner != orbit]
        if far:
            negative = min((d for d in far if d > near), default=max(far))
            total = total + max(0, near + margin - negative)
    return total / len(rows)


def naive_reconstruction(outputs, canonicals):
    return sum(((c - o) ** 2).sum() for o, c in zip(outputs, canonicals, strict=True)) / len(
        outputs
    )


def draw(seed, *shapes):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(s, generator=generator, dtype=torch.float64).requires_grad_() for s in shapes
    ]


ORBITS = st.lists(st.integers(0, 3), min_size=1, max_size=7).map(torch.tensor)


@given(st.integers(0, 99), ORBITS, st.sampled_from([(1, 0), (0, 1), (0.3, 2)]))
def test_each_loss_and_its_gradient_against_the_formula(seed, orbits, weights):
    n, k, d = len(orbits), 5, 3 * 4 * 2
    inputs = z_a, z_b, outputs, canonicals = draw(seed, (n, k), (n, k), *[(2 * n, 3, 4, 2)] * 2)
    first, second = weights
    loss = orbit_loss(
        z_a,
        z_b,
        orbits,
        outputs,
        canonicals,
        margin=4,
        triplet_weight=first,
        reconstruction_weight=second,
    )
    expected = first / k * naive_triplet(z_a, z_b, orbits, 4)
    expected = expected + second / d * naive_reconstruction(outputs, canonicals)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, inputs, materialize_grads=True) for x in (loss, expected))
    )


@given(st.integers(0, 99), ORBITS.filter(lambda o: len(o.unique()) > 1), st.sampled_from([0, 1]))
def test_mining_never_takes_the_anchors_orbit(seed, orbits, scale):
    anchors, distances = draw(seed, (len(orbits), 3), (len(orbits),))
    negatives = mine_negatives(scale * anchors, scale * 5 * distances.abs(), orbits)
    assert (orbits[negatives] != orbits).all()


def test_a_batch_of_one_orbit_has_a_zero_loss_and_gradient():
    z_a, z_b = draw(0, (4, 3), (4, 3))
    loss = orbit_loss(z_a, z_b, torch.zeros(4), margin=1, reconstruction_weight=0)
    loss.backward()
    assert loss == 0 and (z_a.grad == 0).all()


def test_it_is_fp32_under_autocast():
    z_a, z_b = (z.float() for z in draw(0, (6, 3), (6, 3)))
    arguments = {"z_a": z_a, "z_b": z_b, "orbits": torch.arange(6), "reconstruction_weight": 0}
    with torch.autocast("cpu", torch.bfloat16):
        inside = orbit_loss(**arguments, margin=1)
    assert inside == orbit_loss(**arguments, margin=1) > 0


def test_refusals():
    z = torch.ones(4, 3)
    with pytest.raises(InputError, match="N orbits"):
        orbit_loss(z, z, torch.arange(3), margin=1, reconstruction_weight=0)
    with pytest.raises(InputError, match="reconstruction_weight=0"):
        orbit_loss(z, z, torch.arange(4), margin=1)

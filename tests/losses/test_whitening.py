import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from guess_solo import losses
from guess_solo.losses import whitening
from guess_solo.losses.batch import correlation_over_batches
from tests import reference
from tests.helpers import python


def fixed_target(d):
    return torch.randn(d, d, generator=torch.Generator().manual_seed(7))


def given_latents(terms):
    def of_latents(z_a, z_b, *rest, form="auto"):
        *latents, weight = rest
        return terms(z_a, z_b, weight, whitening.correlation_of(*latents), form)

    return of_latents


# Name: the number of N x D inputs, our terms, the reference.
CASES = {
    "equation_1": (4, given_latents(whitening.barlow_terms), reference.equation_1),
    "algorithm_1": (4, given_latents(whitening.algorithm_1_terms), reference.algorithm_1),
    "guess_e": (3, given_latents(whitening.guess_e_terms), reference.guess_e),
    "barlow": (2, whitening.barlow_terms, reference.barlow),
    "barlow_with_target": (
        2,
        lambda a, b, lamb, form: whitening.barlow_terms(a, b, lamb, fixed_target(a.shape[1]), form),
        lambda a, b, lamb: reference.barlow(a, b, lamb, fixed_target(a.shape[1])),
    ),
}
each_loss = pytest.mark.parametrize("case", CASES)
each_form = pytest.mark.parametrize("form", ["nxn", "dxd"])


def matrices(count, n, d, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    common = torch.randn(n, d, generator=generator)
    return [(common + torch.randn(n, d, generator=generator)).to(dtype) for _ in range(count)]


def assert_matches_reference(case, form, inputs, weight, tolerance, gradient_tolerance):
    _, terms, naive = CASES[case]
    ours = [x.clone().requires_grad_() for x in inputs]
    theirs = [x.double().clone().requires_grad_() for x in inputs]
    loss, expected = terms(*ours, weight, form=form).total(), naive(*theirs, weight)
    torch.testing.assert_close(loss.double(), expected, rtol=tolerance, atol=tolerance)

    loss.backward()
    expected.backward()
    scale = max(1, *(x.grad.abs().max().item() for x in theirs))
    for x, y in zip(ours, theirs, strict=True):
        torch.testing.assert_close(x.grad.double(), y.grad, rtol=0, atol=gradient_tolerance * scale)


@each_loss
@each_form
@pytest.mark.parametrize(("n", "d"), [(64, 16), (16, 96), (2, 5), (5, 1)])
def test_value_and_gradient_in_float64(case, form, n, d):
    inputs = matrices(CASES[case][0], n, d, dtype=torch.float64)
    assert_matches_reference(case, form, inputs, 0.3, 1e-10, 1e-10)


@each_loss
@each_form
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@given(
    n=st.one_of(st.just(2), st.integers(2, 24)),
    d=st.integers(1, 24),
    seed=st.integers(0, 1000),
    weight=st.sampled_from([0, 0.01, 1]),
    constants=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 23), st.floats(-1e4, 1e4))),
)
def test_any_shape_with_constant_columns(case, form, dtype, n, d, seed, weight, constants):
    inputs = matrices(CASES[case][0], n, d, seed, dtype)
    for which, column, value in constants:
        inputs[which % len(inputs)][:, column % d] = value
    # The loss is fp32 either way. A gradient is rounded to its input's type.
    gradient_tolerance = 1e-2 if dtype == torch.bfloat16 else 2e-3
    assert_matches_reference(case, form, inputs, weight, 1e-4, gradient_tolerance)


def test_public_functions_are_the_papers_losses_with_a_constant_target():
    z_a, z_b, h_a, h_b = (x.requires_grad_() for x in matrices(4, 12, 40, dtype=torch.float64))
    pairs = [
        (
            losses.pseudo_whitening_loss(z_a, z_b, h_a, h_b),
            reference.equation_1(z_a, z_b, h_a, h_b, 0.01),
        ),
        (
            losses.efficient_pseudo_whitening_loss(z_a=z_a, z_b=z_b, h_a=h_a),
            reference.guess_e(z_a, z_b, h_a, 0.01),
        ),
        (losses.barlow_twins_loss(z_a, z_b), reference.barlow(z_a, z_b, 0.005)),
    ]
    for loss, expected in pairs:
        torch.testing.assert_close(loss, expected)
        loss.backward()
    assert z_a.grad.any() and h_a.grad is None and h_b.grad is None


def test_autocast_changes_nothing():
    inputs = matrices(4, 32, 128)
    with torch.autocast("cpu", torch.bfloat16):
        inside = losses.pseudo_whitening_loss(*inputs)
    assert torch.equal(inside, losses.pseudo_whitening_loss(*inputs))


@each_loss
@pytest.mark.parametrize(("n", "d"), [(8, 256), (256, 8), (32, 36), (32, 48), (32, 72), (32, 88)])
def test_the_chosen_form_multiplies_least(case, n, d):
    count, terms, _ = CASES[case]

    def flops(form):
        z_a, z_b, *latents = matrices(count, n, d)
        with FlopCounterMode(display=False) as counter:
            loss = terms(z_a.requires_grad_(), z_b.requires_grad_(), *latents, 0.1, form=form)
            loss.total().backward()
        return counter.get_total_flops()

    assert flops("auto") == min(flops("nxn"), flops("dxd")) < max(flops("nxn"), flops("dxd"))


def test_a_batch_of_one_is_refused():
    with pytest.raises(ValueError, match="at least 2 images, but got 1"):
        losses.pseudo_whitening_loss(*matrices(4, 1, 8))


def test_unequal_shapes_are_refused():
    with pytest.raises(ValueError, match=r"one shape.*\(4, 8\).*\(4, 6\)"):
        losses.pseudo_whitening_loss(*matrices(2, 4, 8), *matrices(2, 4, 6))
    with pytest.raises(ValueError, match="8 x 8 target"):
        losses.barlow_twins_loss(*matrices(2, 4, 8), target=torch.zeros(8))


def test_correlation_over_batches_is_that_of_all_rows():
    a, b = matrices(2, 30, 6)
    a = a + torch.arange(30)[:, None] / 5  # The batches' means differ.
    result = correlation_over_batches(zip(a.split(8), b.split(8), strict=True))
    torch.testing.assert_close(result, reference.corr(a, b))


def test_a_plain_loop_learns_and_the_losses_and_the_vote_import_nothing_but_torch():
    script = """
import sys, torch, guess_solo
from guess_solo.losses import pseudo_whitening_loss
guess_solo.evaluation.majority_vote
torch.manual_seed(0)
network, encoder, losses = torch.nn.Linear(8, 4), torch.nn.Linear(8, 4), []
x = torch.randn(64, 8)
for _ in range(50):
    views = [x + torch.randn(64, 8) * (torch.arange(8) > 3) * 3 for _ in range(2)]
    loss = pseudo_whitening_loss(*map(network, views), *map(encoder, views))
    network.zero_grad(), loss.backward(), losses.append(loss.item())
    network.weight.data -= 0.05 * network.weight.grad
others = {"solo", "pytorch_lightning", "timm", "pydantic"} & set(sys.modules)
print(losses[-1] / losses[0], encoder.weight.grad, others)
"""
    ratio, *rest = python("-c", script).stdout.split()
    assert float(ratio) < 0.1 and rest == ["None", "set()"]

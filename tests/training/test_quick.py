"""`quick_cpu.yaml`, its backbone and optimiser, and the patch features that it must beat."""

import pytest
import torch
from torch import nn

from guess_solo.models.patches import WIDTH, PatchFeatures
from guess_solo.models.small import ShallowNet
from guess_solo.optim.muon import Muon, orthogonalised
from tests.helpers import assert_learnt, same, stopped_after_a_save, train, weights, with_backbone


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("method", ["guess_plus", "barlow_twins"])
def test_it_learns_and_resumes_exactly(tiny, method):
    keys = [*with_backbone(tiny, "shallow"), "backbone.kwargs.width=4", f"method={method}"]
    unbroken = train("quick_cpu", *keys, "name=unbroken")
    with stopped_after_a_save():
        train("quick_cpu", *keys)
    run = train("quick_cpu", *keys)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    assert_learnt(run)


def test_the_regions_tell_up_from_down_but_not_left_from_right():
    network, maps = ShallowNet(), noise(2, 5, 6, 9)
    assert network(noise(2, 3, 32, 32)).shape == (2, 512)
    network.layers = nn.Identity()
    torch.testing.assert_close(network(maps.flip(3)), network(maps))
    top, centre, bottom, sides = network(maps).chunk(4, dim=1)
    torch.testing.assert_close(network(maps.flip(2)), torch.cat([bottom, centre, top, sides], 1))
    assert not torch.allclose(top, bottom)


@pytest.mark.parametrize("shape", [(6, 40), (40, 6)])
def test_orthogonalising_evens_the_singular_values_and_keeps_their_directions(shape):
    left, _, right = torch.linalg.svd(noise(*shape), full_matrices=False)
    result = left.T @ orthogonalised(left * torch.logspace(0, -1.3, 6) @ right) @ right.T
    torch.testing.assert_close(result, result.diagonal().diag(), atol=1e-4, rtol=0)
    assert 0.6 < result.diagonal().min() < result.diagonal().max() < 1.3


def test_muon_moves_a_convolution_by_its_share_and_the_rest_as_adamw():
    conv, ours, theirs = (nn.Parameter(noise(*s)) for s in [(4, 3, 3, 3), (5, 2), (5, 2)])
    before = conv.detach().clone()
    for weight in (conv, ours, theirs):
        weight.grad = weight.detach().sin()
    Muon([conv, ours], lr=0.002).step()
    torch.optim.AdamW([theirs], lr=0.002).step()
    assert torch.equal(ours, theirs) and ((conv - before) * before.sin()).sum() < 0
    assert ((conv - before).norm() / before.norm()).item() == pytest.approx(0.03, rel=1e-3)


def test_patch_features_respond_to_whitened_patches_and_keep_the_main_components():
    images = noise(60, 3, 12, 12).cumsum(dim=2) / 2
    whole, narrow = PatchFeatures(images), PatchFeatures(images, width=8)
    assert whole.filters(images).std().item() == pytest.approx(1, abs=0.15)
    features = whole(images).detach()
    assert features.shape == (60, WIDTH)
    largest = torch.linalg.svdvals(features - features.mean(dim=0))[:8]
    torch.testing.assert_close(narrow(images).norm(dim=0).flip(0), largest, rtol=1e-2, atol=0)

"""`quick_cpu.yaml`, its backbone and optimiser, and the patch features that it must beat."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import guess_solo
from guess_solo.data import table
from guess_solo.models.patches import WIDTH, PatchFeatures
from guess_solo.models.small import ShallowNet, TexturedNet
from guess_solo.optim.muon import Muon, orthogonalised
from guess_solo.training.configuring import load_config
from guess_solo.training.cost import training_flops
from guess_solo.training.images import load_images
from tests.classify.export.test_exports import run_onnx
from tests.helpers import (
    assert_learnt,
    counting_passes,
    same,
    stopped_after_a_save,
    train,
    weights,
    with_backbone,
    write_images,
)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def shrunk_quick(tiny):
    return [*with_backbone(tiny, "textured"), "backbone.kwargs.width=4", "data.epoch_size=48"]


@pytest.mark.parametrize("method", ["guess_plus", "barlow_twins"])
def test_it_learns_and_resumes_exactly(tiny, method):
    keys = [*shrunk_quick(tiny), f"method={method}"]
    unbroken = train("quick_cpu", *keys, "name=unbroken")
    with stopped_after_a_save():
        train("quick_cpu", *keys)
    run = train("quick_cpu", *keys)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    assert_learnt(run)


def test_it_takes_as_many_steps_on_any_number_of_images():
    cfg = load_config("quick_cpu")
    assert training_flops(cfg, 200) == training_flops(cfg, 50_000)


@pytest.mark.parametrize(("size", "kept"), [((16, 20), (16, 20)), ((150, 200), (24, 24))])
def test_large_images_are_kept_at_a_size_that_suits_the_views(tiny, tmp_path, size, kept):
    write_images(tmp_path / "own", 2, size=size)
    cfg = load_config("quick_cpu", [*tiny, f"data.train_path={tmp_path / 'own'}"])
    assert load_images(cfg)[0].pixels.shape == (6, *kept, 3)


def test_large_images_are_decoded_once(tiny, tmp_path, monkeypatch):
    write_images(tmp_path / "own", 4, size=(150, 200))
    cfg = load_config(
        "quick_cpu", [*tiny, f"data.train_path={tmp_path / 'own'}", "data.val_path=null"]
    )
    monkeypatch.setattr(table, "read_image", reader := Mock(wraps=table.read_image))
    images = load_images(cfg)[0]
    assert images.pixels is not None and reader.call_count == len(images) + 1


def test_squares_that_would_not_fit_stay_on_disk(tiny, tmp_path, monkeypatch):
    write_images(tmp_path / "own", 2, size=(150, 200))
    monkeypatch.setattr("guess_solo.training.images.MAX_DECODED_BYTES", 6 * 24 * 24 * 3 - 1)
    cfg = load_config("quick_cpu", [*tiny, f"data.train_path={tmp_path / 'own'}"])
    assert load_images(cfg)[0].pixels is None


def test_the_texture_is_used_and_exported_but_not_trained_on(tiny, images, tmp_path):
    with counting_passes(TexturedNet) as seen:
        run = train("quick_cpu", *shrunk_quick(tiny))
    model = guess_solo.load(run.path)
    ours = model.embed(images / "val")
    assert not seen and ours.embeddings.shape == (18, 80 + 406)
    theirs = run_onnx(*model.export("onnx", tmp_path / "model.onnx"), ours.paths)
    np.testing.assert_allclose(theirs["features"], ours.embeddings, rtol=0, atol=0.02)


@pytest.mark.parametrize("channels", [1, 3, 13])
@pytest.mark.parametrize("kind", ["noise", "smooth", "blank", "bright"])
def test_the_texture_is_the_eighth_root_of_the_patches_moment(channels, kind):
    images = noise(3, channels, 9, 12)
    images = {"smooth": images.cumsum(3), "blank": 0 * images, "bright": 0 * images + 50}.get(
        kind, images
    )
    bands = torch.stack([part.mean(1) for part in images.tensor_split(min(3, channels), 1)], 1)
    patches = F.unfold(bands.double(), 3).unflatten(1, (-1, 9)).transpose(1, 2).flatten(1, 2)
    patches = F.pad(patches, (0, 0, 0, 1), value=1)
    distances = torch.linspace(-1, 1, 7)[:, None] ** 2 + torch.linspace(-1, 1, 10) ** 2
    values, axes = torch.linalg.eigh(patches * (-distances).flatten().softmax(0) @ patches.mT)
    values = values + 1e-4 + 1e-5 * values.sum(dim=1, keepdim=True)
    logarithm = axes * (8 * (values[:, None] ** 0.125 - 1)) @ axes.mT
    rows, columns = torch.triu_indices(*logarithm.shape[1:])
    with torch.autocast("cpu"):
        found = TexturedNet(4, channels).texture(images)
    torch.testing.assert_close(found, logarithm[:, rows, columns].float(), rtol=0, atol=0.05)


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

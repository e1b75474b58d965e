"""The 8-bit path, on small transformers."""

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import guess_solo
from guess_solo.features.engines import driven_by, engines_for
from guess_solo.models import quantised
from guess_solo.models.grids import with_grids
from guess_solo.models.projection import step_of
from guess_solo.runs.folder import Run


@pytest.fixture(scope="module", autouse=True)
def narrow_networks_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantised, "MIN_WIDTH", 1)
        yield


def transformer(**options):
    torch.manual_seed(0)
    shape = {"img_size": (32, 48), "patch_size": 8, "embed_dim": 64, "depth": 4, "num_heads": 2}
    network = timm.models.VisionTransformer(**shape | options, num_classes=0).eval()
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return network


@pytest.mark.parametrize(
    "options",
    [
        {"init_values": 0.5},
        {"reg_tokens": 4, "no_embed_class": True, "qkv_bias": False},
        {"pre_norm": True, "in_chans": 5},
        {"class_token": False, "global_pool": "avg"},
    ],
)
@torch.no_grad()
def test_the_graph_is_the_network(options):
    network = transformer(**options)
    images = torch.randn(3, options.get("in_chans", 3), 32, 48)
    with driven_by(engines_for([network])):
        fast = with_grids(network, images)
    for ours, exact in zip(fast, with_grids(network, images), strict=True):
        assert 0 < (ours - exact).norm() < 0.04 * exact.norm()


@pytest.mark.parametrize("options", [{"qk_norm": True}, {"act_layer": "relu"}])
def test_another_kind_of_transformer_is_left_alone(options):
    assert not engines_for([transformer(**options), timm.create_model("test_resnet")])


@torch.no_grad()
def test_no_pair_of_products_can_overflow_16_bits():
    graph = quantised.quantised_graph(transformer()).graph
    weights = [np.frombuffer(c.raw_data, np.int8) for c in graph.initializer if c.data_type == 3]
    assert 2**14 < 2 * 255 * max(int(abs(values).max()) for values in weights) < 2**15


@pytest.fixture(scope="module")
def model(digits, networks, tmp_path_factory):
    run = tmp_path_factory.mktemp("fast") / "run"
    model = guess_solo.adapt(digits / "val", run, backbone=networks["teacher"], size=64)
    model.predict(digits / "val", digits / "val")
    return model


def test_features_are_near_the_exact_ones_in_any_batch(model, digits):
    pictures = [Image.open(path) for path in sorted(digits.glob("train/*/*"))[::10]]
    fast = model.embed(pictures).embeddings
    exact = guess_solo.load(model.path, ["evaluation.precision=32-true"]).embed(pictures).embeddings
    assert 1e-3 < np.linalg.norm(fast - exact) / np.linalg.norm(exact) < 0.2
    (model.path / "features.sqlite").unlink()
    alone = np.concatenate([model.embed(picture).embeddings for picture in pictures])
    # A batch changes a feature's last bits, which can round it to the next level of its byte.
    levels_apart = np.round((alone - fast) / step_of(torch.from_numpy(fast)).numpy())
    assert abs(levels_apart).max() <= 1
    assert np.isclose(alone, fast, rtol=0, atol=1e-5).mean() > 0.999
    own = model.backbones[0](model.preprocess(pictures[0])[None].requires_grad_())
    np.testing.assert_allclose(own.detach()[0], exact[0], atol=1e-4)


def test_the_exported_classifier_has_the_same_arithmetic(model, digits, tmp_path):
    paths = sorted(digits.glob("train/*/*"))[::20]
    pictures = [
        Image.open(p).convert("RGB").resize((40 + k, 150 - 9 * k)) for k, p in enumerate(paths)
    ]
    [file], expected = model.export("onnx-classifier", tmp_path / "a.onnx"), model.predict(pictures)
    session = onnxruntime.InferenceSession(file)
    found = [session.run(["probabilities"], {"pixels": np.asarray(p)})[0] for p in pictures]
    np.testing.assert_allclose(found, expected.probabilities, atol=1e-3)
    assert b"MatMulInteger" in file.read_bytes()


def test_a_network_that_8_bits_would_damage_keeps_to_fp32(model, digits, networks, tmp_path):
    """One huge activation that no later layer reads leaves the others hardly a level."""
    name, file = networks["teacher"].split("=")
    weights = safetensors.torch.load_file(file)
    for key in (key.removesuffix("fc1.bias") for key in list(weights) if key.endswith("fc1.bias")):
        weights[f"{key}fc1.bias"][0], weights[f"{key}fc2.weight"][:, 0] = 1e4, 0
        weights[f"{key}fc2.weight"] *= 1000
    safetensors.torch.save_file(weights, damaged := tmp_path / "weights.safetensors")
    guess_solo.adapt(digits / "val", tmp_path / "run", backbone=f"{name}={damaged}", size=64)
    precisions = [
        Run.open(run).config.evaluation.precision for run in (model.path, tmp_path / "run")
    ]
    assert precisions == ["fast", "32-true"]

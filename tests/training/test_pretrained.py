import functools
import math
import shutil

import pytest
import timm
import torch

from guess_solo.errors import InputError
from guess_solo.models.backbones import create_backbone
from guess_solo.runs.pretrained import untrained_backbone
from guess_solo.training.configuring import load_config
from tests.helpers import BASELINES, assert_scores_its_weights, same, train, weights, with_backbone

STILL = ["optimizer.lr=1e-12", "method_kwargs.ae_lr=1e-12", "max_epochs=1"]


def save_as_solo_learn(path, backbone, prefix="backbone.", **more):
    state = {prefix + key: value for key, value in backbone.state_dict().items()}
    torch.save({"state_dict": state | {"projector.0.weight": torch.ones(1)}, **more}, path)
    return f"backbone.checkpoint={path}"


@pytest.mark.parametrize(
    ("method", "prefix", "twin"),
    [("guess", "backbone.", "autoencoders.0.encoder."), ("byol", "encoder.", "momentum_backbone.")],
)
def test_every_backbone_starts_from_the_checkpoint(tiny, tmp_path, method, prefix, twin):
    source, file = create_backbone("narrow", 12, "small", width=4), tmp_path / "theirs.ckpt"
    options = [*tiny, *STILL, save_as_solo_learn(file, source, prefix), f"method={method}"]
    run = train("guess_cpu", *options, *BASELINES.get(method, []))
    for part in ("backbone.", twin):
        first = weights(run.checkpoint_path(0), part)["layers.0.0.weight"]
        torch.testing.assert_close(first, source.layers[0][0].weight)
    assert same(untrained_backbone(run.read_config()).state_dict(), source.state_dict())
    file.unlink()
    assert_scores_its_weights(run)


@pytest.mark.parametrize("stem", ["solo", "standard"])
def test_the_stem_follows_the_checkpoint(tiny, tmp_path, stem):
    source, images = create_backbone("resnet18", 12, stem).eval(), torch.randn(2, 3, 12, 12)
    start = save_as_solo_learn(tmp_path / "theirs.ckpt", source)
    cfg = load_config("guess_cpu", [*with_backbone(tiny, "resnet18"), start])
    assert torch.equal(untrained_backbone(cfg).eval()(images), source(images))


def test_one_of_our_blocks_keeps_its_stem(tiny):
    start = train("barlow_twins_cpu", *tiny, "max_epochs=1").checkpoint_path(0)
    assert (
        load_config("guess_cpu", [*tiny, f"backbone.checkpoint={start}"]).backbone.stem == "small"
    )


def test_objects_beside_the_weights_are_passed_over_and_never_run(tiny, images, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return shutil.copytree, (str(images), str(tmp_path / "made"))

    source = create_backbone("narrow", 12, "small", width=4)
    objects = {"lr_schedulers": [functools.partial(math.pow, 2), MakesAFolder()]}
    start = save_as_solo_learn(tmp_path / "theirs.ckpt", source, **objects)
    loaded = untrained_backbone(load_config("guess_cpu", [*tiny, start]))
    assert same(loaded.state_dict(), source.state_dict()) and not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("prefix", "change", "message"),
    [
        (
            "backbone.",
            "backbone.kwargs.width=8",
            "fit narrow.\nUnder backbone: 20 of another shape",
        ),
        ("backbone.", "backbone.pretrained=true", "either"),
        ("backbone.", "backbone={checkpoint: null, pretrained: true}", "timm has no weights"),
        ("backbone.", "backbone.checkpoint=missing.ckpt", "no checkpoint"),
    ],
)
def test_refusals(tiny, tmp_path, prefix, change, message):
    source = create_backbone("narrow", 12, "small", width=4)
    start = save_as_solo_learn(tmp_path / "theirs.ckpt", source, prefix)
    with pytest.raises(InputError, match=message):
        train("guess_cpu", *tiny, start, change)


def test_timms_weights_come_with_their_normalisation(tiny, tmp_path):
    source = timm.create_model("test_resnet")
    torch.save(source.state_dict(), tmp_path / "weights.pth")
    local = f"backbone.kwargs.pretrained_cfg_overlay.file={tmp_path / 'weights.pth'}"
    options = [*with_backbone(tiny, "test_resnet"), local, "backbone.pretrained=true", *STILL]
    run = train("guess_cpu", *options)
    first = weights(run.checkpoint_path(0), "backbone.")["conv1.0.weight"]
    torch.testing.assert_close(first, source.conv1[0].weight)
    assert run.read_config().augmentations[0].mean == (0.5, 0.5, 0.5)


@pytest.mark.slow
def test_resnet18_from_the_hub_gives_timms_features(tiny):
    cfg = load_config("guess_cpu", [*with_backbone(tiny, "resnet18"), "backbone.pretrained=true"])
    theirs, images = timm.create_model("resnet18", True, num_classes=0), torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(untrained_backbone(cfg).eval()(images), theirs.eval()(images))

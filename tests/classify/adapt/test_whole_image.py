"""A run on a user's images sees all of each, unmirrored, at a size that its network takes."""

import re

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image

import guess_solo
from guess_solo.classify.adapt import pace
from guess_solo.cli import main
from guess_solo.config.views import View
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.views import views_of
from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from guess_solo.runs.input_sizes import whole_size
from guess_solo.training.configuring import load_config
from guess_solo.training.images import load_images
from tests.helpers import plan_of, train, with_backbone
from tests.own_images import write_wide
from tests.pretrained import write_network

CPU = ["accelerator=cpu", "precision=32-true", "data.num_workers=0", "evaluation.probe_epochs=1"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    root = tmp_path_factory.mktemp("wide")
    write_wide(root / "train")
    write_wide(root / "test", (5, 5), seed=1)
    return root


def flips(cfg):
    return [view.horizontal_flip.prob for view in cfg.augmentations]


@pytest.mark.parametrize("minutes", [0, 0.25])
def test_a_subject_at_the_edge_is_told_from_its_mirror_image(
    wide, networks, tmp_path, monkeypatch, minutes
):
    monkeypatch.setattr(pace, "seconds_a_step", lambda *_: 0.2)
    monkeypatch.setattr(pace, "seconds_an_image", lambda *_: 0.001)
    chosen = {"backbone": networks["teacher"], "student": networks["student"], "size": 64}
    model = guess_solo.adapt(wide, tmp_path / "run", wide, **chosen, minutes=minutes, overrides=CPU)
    result = model.predict(wide / "test")
    assert result.vote.tolist() == ["left"] * 5 + ["right"] * 5
    assert flips(Run(model.path).read_config()) == [0]
    if minutes:
        return
    [file] = model.export("onnx-classifier", tmp_path / "model.onnx")
    session, picture = onnxruntime.InferenceSession(file), Image.open(result.paths[7])
    for own in (picture, picture.resize((2000, 20)), picture.resize((20, 2000))):
        probabilities = session.run(None, {"pixels": np.asarray(own)})[1]
        np.testing.assert_allclose(probabilities, model.predict(own).probabilities[0], atol=0.02)
    monkeypatch.chdir(tmp_path)
    _, card, _ = model.export("timm", "weights.pt")
    exec(re.findall("```python\n(.*)```", card.read_text(), re.DOTALL)[0], names := {})
    torch.testing.assert_close(names["preprocess"](picture), model.preprocess(picture))


@pytest.mark.parametrize("size", [(400, 20), (20, 400), (10**6, 1), (1, 10**6)])
def test_both_ends_of_a_strip_are_seen(size):
    strip = np.zeros((max(size), min(size), 3), np.uint8)
    strip[: max(size) // 10, :, 0] = strip[-max(size) // 10 :, :, 2] = 255
    steps = Preprocessing.of(View(crop_size=20, num_crops=1), None)
    framed = steps.framed(Image.fromarray(strip if size[1] > size[0] else strip.swapaxes(0, 1)))
    assert (framed[0, 0].tolist(), framed[-1, -1].tolist()) == ([255, 0, 0], [0, 0, 255])


@pytest.mark.parametrize("width", [120, 600])
@pytest.mark.parametrize("more", [[], ["data.pipeline=solo"], ["data.square=24"]])
def test_training_views_reach_the_ends(tiny, tmp_path, width, more):
    pixels = np.zeros((width // 6, width, 3), np.uint8)
    pixels[:, : width // 5] = 255
    for index in range(16):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    options = [*tiny, f"data.train_path={tmp_path}", "data.val_path=null", *more]
    cfg = load_config("distil", [o for o in options if not o.startswith("method_kwargs")])
    views = views_of(load_images(cfg)[0], cfg.augmentations, cfg.data.pipeline, torch.device("cpu"))
    _, [batch], _ = views.batch([(0, seed) for seed in range(100)])
    left, right = (batch[..., side].amin(dim=(1, 2)) > 1 for side in (0, -1))
    assert left.sum() > 60 and not right.any()


def test_the_papers_protocols_keep_their_centre_and_flips(tiny, wide):
    assert (load_config("guess").data.framing, flips(load_config("guess"))) == ("centre", [0.5])
    assert flips(load_config("quick_cpu")) == flips(load_config("guess_cpu", tiny)) == [0.5]
    for job in plan_of("quick", "--scale=cpu", f"--datasets={wide}", "--rows=Quick").jobs.values():
        assert (job.cfg.data.framing, flips(job.cfg)) == ("centre", [0.5])


def test_our_recipes_mirror_a_users_images_only_when_asked(tiny):
    own = [option for option in tiny if not option.startswith("method_kwargs")]
    for recipe in ("quick_cpu", "guess_plus", "guess_plus_cpu", "distil"):
        assert (flips(cfg := load_config(recipe, own)), cfg.data.framing) == ([0], "whole")
    assert flips(load_config("quick_cpu", [*own, "augmentations.0.horizontal_flip.prob=0.5"])) == [
        0.5
    ]


def test_fine_tuning_on_own_labels_sees_the_whole_image(tiny, wide, tmp_path):
    source = train("barlow_twins_cpu", *tiny, "data.framing=centre", "max_steps=1")
    words = ["transfer", str(source.path), "--task=classification", f"--data={wide}", *CPU]
    assert main([*words, f"--out={tmp_path / 'tuned'}", "max_steps=2"]) == 0
    cfg = Run(tmp_path / "tuned").read_config()
    assert (cfg.data.framing, flips(cfg)) == ("whole", [0])


RESIZES_POSITIONS = not timm.__version__.startswith("1.0.")
"""Whether timm can fit the position tables of LeViT and Hiera to another size."""


@pytest.mark.parametrize(
    ("name", "usual", "expected"),
    [
        ("test_vit", 168, 176),
        ("vit_small_patch32_224", 112, 224),
        ("convnext_atto", 112, 128),
        ("levit_128s", 112, 112 if RESIZES_POSITIONS else 224),
        ("resnet18", 100, 100),
        pytest.param("maxvit_nano_rw_256", 112, 128, marks=pytest.mark.slow),
        pytest.param(
            "hiera_tiny_224", 112, 128 if RESIZES_POSITIONS else 224, marks=pytest.mark.slow
        ),
    ],
)
def test_the_size_suits_the_network(tmp_path, name, usual, expected):
    assert whole_size(write_network(tmp_path, name), usual) == expected


def test_a_size_that_was_asked_for_is_rounded_up_and_loses_no_pixel(wide, tmp_path, caplog):
    name = "vit_tiny_patch16_224"
    with caplog.at_level("INFO", "guess_solo"):
        network = write_network(tmp_path, name)
        model = guess_solo.adapt(wide, tmp_path / "run", backbone=network, size=40, minutes=0)
    assert "cannot take 40 px whole, so it gets 48" in caplog.text
    plain = np.zeros((48, 48, 3), np.uint8)
    marked = np.pad(plain[:-1, :-1], [(0, 1), (0, 1), (0, 0)], constant_values=255)
    first, second = model.embed([plain, marked]).embeddings
    assert abs(first - second).max() > 1e-3


@pytest.mark.parametrize("key", ["augmentations.0.crop_size", "teacher.size"])
def test_pretraining_refuses_a_size_that_drops_an_edge(tiny, key):
    own = [o for o in with_backbone(tiny, "vit_tiny_patch16_224") if "method_kwargs" not in o]
    sizes = ["augmentations.0.crop_size=32", "teacher.size=32", f"{key}=40"]
    with pytest.raises(InputError, match=f"never see the last 8.*{key}=48"):
        train("distil", *own, "teacher.networks=[vit_tiny_patch16_224]", *sizes)

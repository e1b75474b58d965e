import json
import re

import hypothesis.strategies as st
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from PIL import Image

import guess_solo
from guess_solo.classify.export.onnx import vote_without_sorting
from guess_solo.evaluation import majority_vote
from tests.helpers import python, train, with_backbone

WITHOUT_US = """
import json, pathlib, sys
from PIL import Image
sys.modules["guess_solo"] = None
programs, picture = json.loads(sys.argv[1]), Image.open(sys.argv[2])
features = []
for program in programs:
    exec(program, names := {})
    features.append(names["model"](names["preprocess"](picture)[None])[0].tolist())
print(json.dumps(features))
"""


def test_each_cards_program_gives_our_features_without_this_package(tiny, run, images, tmp_path):
    picture, programs, expected = images / "val/red/0.png", [], []
    brief = ["max_steps=1", "data.val_path=null"]

    def trained(name, backbone, *more):
        options = [*with_backbone(tiny, backbone), *brief, f"name={name}", *more]
        return train("barlow_twins_cpu", *options).path

    for source, block, formats in [
        (run, 2, ["safetensors"]),
        (trained("textured", "textured", "backbone.kwargs.width=4"), 0, ["safetensors"]),
        (trained("small", "resnet18"), 0, ["torchvision", "timm", "safetensors"]),
        (trained("solo", "resnet18", "backbone.stem=solo"), 0, ["torchvision"]),
        (trained("standard", "resnet18", "backbone.stem=standard"), 0, ["timm"]),
        (trained("vit", "test_vit", "backbone.kwargs.patch_size=4"), 0, ["timm", "safetensors"]),
    ]:
        model = guess_solo.load(source)
        for kind in formats:
            _, card, settings = model.export(kind, tmp_path / f"{source.name}'s.{kind}", block)
            programs += re.findall("```python\n(.*)```", card.read_text(), re.DOTALL)
            expected.append(
                np.split(model.embed(picture).embeddings[0], len(model.backbones))[block]
            )
            assert json.loads(settings.read_text())["preprocessing"]["crop"] == 12
            assert str(tmp_path) not in card.read_text() + settings.read_text()

    output = python("-c", WITHOUT_US, json.dumps(programs), picture, cwd=tmp_path).stdout
    for theirs, ours in zip(json.loads(output), expected, strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-4)


def run_onnx(file, paths):
    """Prepares the pictures from the file's own metadata, and names the outputs."""
    session = onnxruntime.InferenceSession(file.read_bytes())
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    steps, pictures = metadata["preprocessing"], []
    for path in paths:
        pictures.append(np.asarray(Image.open(path).resize(steps["resize"][::-1], Image.BICUBIC)))
    inputs = ((np.stack(pictures) / steps["divisor"] - steps["mean"]) / steps["std"]).astype("f")
    outputs = session.run(None, {"images": inputs.transpose(0, 3, 1, 2)})
    return metadata | {o.name: v for o, v in zip(session.get_outputs(), outputs, strict=True)}


def test_the_onnx_ensemble_embeds_and_votes_at_any_batch_size(run, images, tmp_path):
    model = guess_solo.load(run)
    [file] = model.export("onnx", tmp_path / "out/model.onnx")
    assert list(file.parent.glob("[!.]*")) == [file] and b"guess_solo/" not in file.read_bytes()
    features, ours = model.embed(images / "val").embeddings, model.predict(images / "val")
    for size in (1, 18):
        theirs = run_onnx(file, ours.paths[:size])
        np.testing.assert_allclose(theirs["features"], features[:size], rtol=0, atol=1e-4)
        assert [theirs["classes"][k] for k in theirs["vote"]] == list(ours.vote[:size])
        for name in ("agreement", "entropy", "probabilities"):
            np.testing.assert_allclose(theirs[name], getattr(ours, name)[:size], atol=1e-4)


@pytest.mark.parametrize("backbone", ["resnet18", pytest.param("test_vit", marks=pytest.mark.slow)])
def test_without_labels_onnx_gives_features(tiny, images, tmp_path, caplog, backbone):
    flat = [f"data.train_path={images / 'train/red'}", "data.val_path=null", "max_epochs=1"]
    own = ["backbone.kwargs.patch_size=4"] if backbone == "test_vit" else []
    model = guess_solo.load(
        train("barlow_twins_cpu", *with_backbone(tiny, backbone), *flat, *own).path
    )
    ours = model.embed(images / "val")
    theirs = run_onnx(*model.export("onnx", tmp_path / "model.onnx"), ours.paths)
    np.testing.assert_allclose(theirs["features"], ours.embeddings, rtol=0, atol=1e-4)
    assert "vote" not in theirs and "features only" in caplog.text


@given(st.integers(1, 5), st.integers(2, 8), st.integers(0, 999))
def test_the_graphs_vote_breaks_ties_as_ours_does(blocks, classes, seed):
    logits = torch.randint(4, (blocks, 50, classes), generator=torch.Generator().manual_seed(seed))
    assert torch.equal(vote_without_sorting(logits.float()), majority_vote(logits.float()))

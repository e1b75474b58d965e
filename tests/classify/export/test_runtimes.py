"""The ONNX files, in the runtimes that the docs name beside ONNX Runtime."""

import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import guess_solo


@pytest.fixture(scope="module")
def openvino():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "openvino_telemetry", None)
        import openvino

    exact = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return lambda file: openvino.Core().compile_model(file, "CPU", exact)


@pytest.fixture(scope="module", params=["centre", "whole"])
def model(request, digits, networks, tmp_path_factory):
    options = {"minutes": 0} if request.param == "centre" else {}
    options |= {"size": 64, "overrides": [f"data.framing={request.param}"]}
    run, backbone = tmp_path_factory.mktemp("runtimes") / "run", networks["teacher"]
    model = guess_solo.adapt(digits / "val", run, backbone=backbone, **options)
    model.predict(next(digits.glob("val/*/*")), digits / "val")
    return model


def test_openvino_classifies_at_any_height(model, openvino, digits, tmp_path):
    compiled = openvino(model.export("onnx-classifier", tmp_path / "model.onnx")[0])
    picture = Image.open(next(digits.glob("train/*/*"))).convert("RGB")
    pictures = [picture.resize((130, height)) for height in range(40, 140, 2)]
    pictures += [picture.resize((130, height)) for height in (41, 47, 49, 55, 61, 83, 97, 107)]
    expected = model.predict(pictures)
    for row, picture in enumerate(pictures):
        found = compiled(np.array(picture))
        np.testing.assert_allclose(found["probabilities"], expected.probabilities[row], atol=0.01)
        assert found["label"] == expected.vote[row]


def test_opencv_and_openvino_take_the_plain_file(model, openvino, digits, tmp_path):
    [file], paths = (
        model.export("onnx", tmp_path / "model.onnx"),
        sorted(digits.glob("train/*/1?.*")),
    )
    expected = model.predict(paths)
    images = torch.stack([model.preprocess(Image.open(path)) for path in paths]).numpy()
    network, names = cv2.dnn.readNetFromONNX(str(file)), ["probabilities", "confidence"]
    network.setInput(images)
    for found in (network.forward(names), map(openvino(file)(images).__getitem__, names)):
        for name, values in zip(names, found, strict=True):
            wanted = getattr(expected, name)
            np.testing.assert_allclose(values.reshape(wanted.shape), wanted, atol=0.001)

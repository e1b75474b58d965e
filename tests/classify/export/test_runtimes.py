"""The ONNX files, in the runtimes that the docs name."""

import sys

import cv2
import numpy as np
import onnx
import onnxruntime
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

    def compiled(file, shape=None):
        model = openvino.Core().read_model(file)
        if shape:
            model.reshape(shape)
        return openvino.Core().compile_model(model, "CPU", exact)

    return compiled


@pytest.fixture(scope="module", params=["centre", "whole"])
def model(request, digits, networks, tmp_path_factory):
    options = {"minutes": 0} if request.param == "centre" else {}
    options |= {"size": 64, "overrides": [f"data.framing={request.param}"]}
    run, backbone = tmp_path_factory.mktemp("runtimes") / "run", networks["teacher"]
    model = guess_solo.adapt(digits / "val", run, backbone=backbone, **options)
    model.predict(next(digits.glob("val/*/*")), digits / "val")
    return model


def test_openvino_classifies_at_any_height(model, openvino, digits, tmp_path):
    compiled = openvino(model.export("onnx-classifier", tmp_path / "model.onnx")[0], [-1, -1, 3])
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


def test_the_classifier_takes_a_batch_and_suits_an_old_runtime(model, digits, tmp_path):
    [file] = model.export("onnx-classifier", tmp_path / "model.onnx")
    paths, session = sorted(digits.glob("train/*/1?.*")), onnxruntime.InferenceSession(file)
    batch = np.stack([Image.open(path).convert("RGB") for path in paths])
    alone = [session.run(None, {"pixels": pixels}) for pixels in batch]
    assert [np.shape(output) for output in alone[0]] == [(1,), (10,), (), ()]
    labels, *others = session.run(None, {"pixels": batch})
    assert labels.tolist() == model.predict(paths).vote.tolist()
    for number, output in enumerate(others, 1):
        np.testing.assert_array_equal(output, [outputs[number] for outputs in alone])

    stored = onnx.load(file)
    assert stored.ir_version <= 9 and [(o.domain, o.version) for o in stored.opset_import] == [
        ("", 20)
    ]
    assert session.get_modelmeta().custom_metadata_map["onnxruntime"] == '">=1.17"'

import pickle

import numpy as np
import pytest
import yaml

import guess_solo
from guess_solo.classify.export.detectron2 import write_detectron2
from guess_solo.config.schema import Backbone
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.errors import InputError
from guess_solo.models.backbones import create_backbone
from tests.helpers import ROOT

STEPS = Preprocessing(256, 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
NAMES = {
    "stem.conv1.weight": "conv1.weight",
    "stem.conv1.norm.running_var": "bn1.running_var",
    "res2.0.shortcut.weight": "layer1.0.downsample.0.weight",
    "res3.0.shortcut.norm.bias": "layer2.0.downsample.1.bias",
    "res4.5.conv2.weight": "layer3.5.conv2.weight",
    "res5.2.conv3.norm.weight": "layer4.2.bn3.weight",
}


def test_a_resnet50_has_detectron2s_names(tmp_path):
    backbone, settings = (
        create_backbone("resnet50", 224, "standard"),
        Backbone(name="resnet50", stem="standard"),
    )
    state = backbone.state_dict()
    for name in NAMES.values():
        state[name].uniform_()
    weights, beside = write_detectron2(backbone, settings, STEPS, {}, tmp_path / "a.pkl")
    content = pickle.loads(weights.read_bytes())
    assert content["matching_heuristics"] and len(content["model"]) == len(state)
    assert all(np.array_equal(content["model"][new], state[old]) for new, old in NAMES.items())
    model = yaml.safe_load(beside.read_text())["MODEL"]
    assert model["PIXEL_MEAN"] == [123.675, 116.28, 103.53] and model["RESNETS"]["DEPTH"] == 50

    with pytest.raises(InputError, match=r"Name a \.pkl file"):
        write_detectron2(backbone, settings, STEPS, {}, tmp_path / "a.pt")


def test_another_backbone_is_refused(tmp_path):
    with pytest.raises(InputError, match="this is narrow"):
        guess_solo.load(ROOT / "tests/stored/format-1/run", ["ensemble.size=1"]).export(
            "detectron2", tmp_path / "a.pkl"
        )

import base64
import re

import numpy as np

from guess_solo.classify.report.scores import _confusion_chart
from guess_solo.reports.pages import _data_uri
from guess_solo.reports.scatter import feature_map

NAMES = [
    "猫",
    *(f"A very long name of built land, type {kind}, as the survey has it" for kind in "AB"),
]


def texts_in(chart):
    svg = base64.b64decode(_data_uri(chart).partition(",")[2]).decode()
    return re.findall(r"<text[^>]*>([^<]*)</text>", svg)


def test_names_stay_text_and_differ_and_the_matrix_has_numbers():
    scores = {"images": 50, "recall": 74.0, "precision": 70.0}
    classes = {
        name: scores | {"confusion": {name: 37, NAMES[k - 1]: 13}} for k, name in enumerate(NAMES)
    }
    texts = texts_in(_confusion_chart({"classes": classes}))
    assert set(NAMES) <= set(texts) and texts.count("37") == texts.count("13") == 3
    legend = " ".join(texts_in(feature_map(np.eye(2, 3), np.arange(3), NAMES)))
    assert all(name in legend for name in NAMES)

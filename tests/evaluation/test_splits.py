"""What is said of the images that a run is scored on."""

import logging

import pytest

from guess_solo.config.data import Data
from guess_solo.evaluation.splits import tell_if_cut


@pytest.mark.parametrize("key", [None, "val_path", "val_fraction"])
def test_a_cut_is_announced_only_if_no_held_out_images_are_named(images, caplog, key):
    keys = {"val_path": str(images / "val"), "val_fraction": 0.5}
    named = {key: keys[key]} if key else {}
    with caplog.at_level(logging.INFO):
        tell_if_cut(Data.parse({"dataset": "custom", "train_path": str(images / "train"), **named}))
    assert ("hold out 20%" in caplog.text) == (key is None)

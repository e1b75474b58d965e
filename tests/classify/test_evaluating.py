import shutil

import numpy as np
import pytest
import torch

import guess_solo
from guess_solo.classify import scoring as evaluating
from guess_solo.errors import InputError
from guess_solo.evaluation.splits import labelled_splits
from guess_solo.models.small import NarrowNet
from guess_solo.runs.pretrained import untrained_backbone
from guess_solo.training.configuring import load_config
from tests.helpers import assert_scores_its_weights, build, counting_passes, evaluate, same, train


def test_every_block_and_the_vote_are_scored(tiny):
    run = train("barlow_twins_cpu", *tiny, "ensemble.size=2")
    report = assert_scores_its_weights(
        run, build("barlow_twins_cpu", *tiny, seed=5).backbone.state_dict()
    )
    scores = sorted([*report["knn"]["blocks"], report["untrained"]["knn"]["vote"]])
    assert np.diff(scores).min() > 0.45 and report["knn"]["top5"]["vote"] > report["knn"]["vote"]
    assert len(evaluate(run, ["ensemble.size=1"])["knn"]["blocks"]) == 1


def test_blocks_are_scored_alike_in_groups_of_any_size(run, digits, monkeypatch):
    reports = []
    for features in (1, 2 * 200 * 32, 10**9):
        monkeypatch.setattr(evaluating, "FEATURES_AT_ONCE", features)
        reports.append(guess_solo.load(run).evaluate(digits))
    for report in reports[1:]:
        assert (report["knn"], report["verdict"]) == (reports[0]["knn"], reports[0]["verdict"])
        assert report["linear"]["blocks"] == pytest.approx(reports[0]["linear"]["blocks"], abs=1)
    assert len(set(reports[0]["knn"]["blocks"])) > 1


def test_scores_come_from_the_held_out_labels_matched_by_name(tiny, images, tmp_path):
    # Blue is missing, and the red images are filed under green.
    shutil.copytree(images / "val/red", tmp_path / "val/red")
    shutil.copytree(images / "val/red", tmp_path / "val/green")
    run = train("barlow_twins_cpu", *tiny)
    report = evaluate(run, [f"data.val_path={tmp_path / 'val'}"])
    assert report["linear"]["vote"] == report["knn"]["vote"] == 50


def test_without_held_out_images_a_fifth_of_each_class_is_always_the_same(tiny):
    data = load_config("guess_cpu", [*tiny, "data.val_path=null"]).data
    (known, held_out), (_, again) = (labelled_splits(data) for _ in range(2))
    assert held_out.labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2] and len(known) == 39
    assert held_out.names() == again.names() and not {*known.names()} & {*again.names()}


def test_images_have_the_runs_size_and_normalisation(tiny):
    statistics = ["augmentations.0.mean=[5,5,5]", "augmentations.0.std=[0.5,0.5,0.5]"]
    run = train("barlow_twins_cpu", *tiny, *statistics)
    with counting_passes(NarrowNet) as seen:
        evaluate(run)
    inputs = torch.stack(seen)
    assert inputs.shape == (2 * (48 + 18), 3, 12, 12)  # Once for the block, once for its start.
    assert inputs.min() >= (0 - 5) / 0.5 and inputs.max() <= (1 - 5) / 0.5


def test_the_untrained_backbone_is_where_block_0_started(tiny):
    untrained = untrained_backbone(load_config("guess_cpu", [*tiny, "seed=0"]))
    for recipe in ("guess_cpu", "barlow_twins_cpu"):
        assert same(untrained.state_dict(), build(recipe, *tiny).backbone.state_dict())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["ensemble.size=2"], "block-1 is not finished.*ensemble.size=1"),
        (["augmentations.0.crop_size=32"], "cannot set augmentations.0.crop_size"),
    ],
)
def test_refusals(tiny, overrides, message):
    run = train("barlow_twins_cpu", *tiny)
    with pytest.raises(InputError, match=message):
        evaluate(run, overrides)

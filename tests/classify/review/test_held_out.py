"""Held-out images are checked for copies, and never reach the labels to learn from."""

import shutil

import pytest

import guess_solo
from tests.helpers import write_images


@pytest.fixture
def splits(tmp_path):
    for seed, name in enumerate(("train", "val", "test")):
        write_images(tmp_path / "ds" / name, per_class=3, seed=seed)
        write_images(tmp_path / "ds" / name / "unlabelled", per_class=1, seed=9 + seed)
    shutil.copy(tmp_path / "ds/train/red/0.png", tmp_path / "ds/test/red/copy.png")
    (tmp_path / "ds/val/red/0.png").rename(tmp_path / "ds/val/blue/mislabelled.png")
    (tmp_path / "more.csv").write_text("path,label\nds/train/unlabelled/red/0.png,red\n")
    return tmp_path


@pytest.mark.parametrize(
    ("place", "data", "offered", "labelled"),
    [
        ("ds", "ds", 3, 9),
        ("ds", "ds/train", 3, 9),
        ("ds", ["ds", "more.csv"], 2, 10),
        ("ds", "more.csv", 11, 1),
        ("ds", None, 12, 0),
        (["ds/train", "ds/test"], "ds", 3, 9),
    ],
)
def test_they_are_neither_offered_nor_learnt(
    run, splits, monkeypatch, place, data, offered, labelled
):
    monkeypatch.chdir(splits)
    result = guess_solo.load(run).review(place, data)
    pairs = zip(result._collection.paths, result._collection.labels, strict=False)
    learnt = [path for path, label in pairs if label >= 0]
    assert (len(result.to_label), len(learnt)) == (offered, labelled)
    paths = [row["path"] for row in result.to_label + result.suspect_labels]
    assert all("/ds/train/" in path for path in paths + learnt)
    assert [
        (r["split"], r["across_splits"]) for r in result.duplicates if r["split"] == "test"
    ] == [("test", True)]


def test_a_split_that_is_named_alone_can_be_labelled(run, splits):
    assert len(guess_solo.load(run).review(splits / "ds/test").to_label) == 13


def test_so_are_the_runs_own_kept_apart(run, images):
    offered = guess_solo.load(run).review([images / "train", images / "val"], budget=99).to_label
    assert len(offered) == 48 and all("/train/" in row["path"] for row in offered)
    table = run / "val.csv"
    table.write_text("path,label\n" + "".join(f"{p},x\n" for p in images.glob("val/*/*")))
    for keys in ([], [f"data.val_path={table}"]):
        model = guess_solo.load(run, keys)
        assert not model.review([images / "train", images / "val"], images / "train").to_label


@pytest.mark.parametrize("labels", ["ds", "more.csv"])
def test_the_runs_labels_are_not_saved_with_those_of_a_split(run, splits, labels):
    with (splits / "more.csv").open("a") as file:
        file.write("ds/train/blue/0.png,blue\n")
    (model := guess_solo.load(run)).predict(splits / "ds/val", splits / labels)
    (result := model.review(splits / "ds/test")).save(splits / "out")
    assert len(result.to_label) == 13 and "ds/train" not in (splits / "out/review.html").read_text()
    assert all("/ds/train/" in row["path"] for row in model.review(splits / "ds").to_label)
    assert not model.review(splits / "ds/test", splits / "ds").to_label

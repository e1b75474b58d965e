"""Boxes and tiles, in the commands."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import guess_solo
from guess_solo.classify.scoring import Scoring
from guess_solo.cli import main
from guess_solo.data import cropping
from guess_solo.data.bands import read_raw
from guess_solo.data.boxes import file_of
from guess_solo.errors import InputError
from tests.helpers import COLOURS

SIDE, NAMES = 32, list(COLOURS)


@pytest.fixture(scope="module")
def mosaics(networks, tmp_path_factory):
    """Twelve pictures of 3 x 2 coloured squares, `boxes.csv` with their classes, and a run."""
    (photos := (root := tmp_path_factory.mktemp("mosaics")) / "photos").mkdir()
    rng, rows = np.random.default_rng(0), []
    for number in range(12):
        classes = rng.integers(3, size=(2, 3))
        colours = np.array(list(COLOURS.values()))[classes].repeat(SIDE, 0).repeat(SIDE, 1)
        noisy = colours + rng.integers(-25, 25, colours.shape)
        Image.fromarray(noisy.astype(np.uint8)).save(photos / f"{number}.png")
        for (y, x), label in np.ndenumerate(classes):
            box = f"{x * SIDE} {y * SIDE} {(x + 1) * SIDE} {(y + 1) * SIDE}"
            rows.append({"path": f"photos/{number}.png", "box": box, "label": NAMES[label]})
    pd.DataFrame(rows).sample(frac=1, random_state=0).to_csv(root / "boxes.csv", index=False)
    network, labels = networks["student"], root / "boxes.csv"
    guess_solo.adapt(photos, root / "run", labels, backbone=network, size=32, tile=SIDE)
    return root


@pytest.fixture(autouse=True)
def project(mosaics, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(mosaics, tmp_path / "project"))


def test_a_box_has_the_features_of_its_crop_and_its_file_is_decoded_once(monkeypatch):
    model, decoded, read_image = guess_solo.load("run"), [], cropping.read_image
    Path("run/features.sqlite").unlink()
    monkeypatch.setattr(cropping, "MAX_KEPT", 4)
    monkeypatch.setattr(cropping, "read_image", lambda p: decoded.append(p) or read_image(p))
    found = guess_solo.load("run", ["data.num_workers=0"]).embed("boxes.csv")
    assert len(decoded) == 12
    crops = [Image.open(path).crop(box) for path, box in zip(found.paths, found.boxes, strict=True)]
    np.testing.assert_allclose(found.embeddings, model.embed(crops).embeddings, atol=0.01)
    found.save("features.npz")
    assert np.load("features.npz")["boxes"].tolist() == pd.read_csv("boxes.csv").box.tolist()


def test_predictions_name_file_and_box_and_serve_as_labels(networks):
    guess_solo.adapt("boxes.csv", "own", "boxes.csv", backbone=networks["student"], size=32)
    assert main(["predict", "own", "boxes.csv", "--out=out.csv", "--maps=m", "--sort-into=s"]) == 0
    out = pd.read_csv("out.csv")
    assert list(out.columns[:3]) == ["path", "box", "vote"] and (out.vote == out.label).all()
    assert len(out.merge(pd.read_csv("boxes.csv"), on=["path", "box", "label"])) == 72
    assert out["map"].nunique() == len(list(Path("m").glob("*.png"))) == 72
    for name, colour in COLOURS.items():
        crops = [np.asarray(Image.open(file)) for file in Path("s", name).iterdir()]
        assert len(crops) == (out.label == name).sum()
        np.testing.assert_allclose(np.mean(crops, axis=(0, 1, 2)), colour, atol=2)
    assert main(["fit", "run", "out.csv"]) == 0
    assert guess_solo.load("run")._loaded.stored_classifier().images == 72


def test_tiles_get_their_classes_and_one_map_for_each_picture():
    Path("new").mkdir()
    shutil.copy("photos/3.png", "new/scan.png")
    assert main(["predict", "run", "new", "--tile=32", "--out=out.csv", "--maps=maps"]) == 0
    out, truth = pd.read_csv("out.csv"), pd.read_csv("boxes.csv").query("path == 'photos/3.png'")
    assert dict(zip(out.box, out.vote, strict=True)) == dict(
        zip(truth.box, truth.label, strict=True)
    )
    assert set(out["map"]) == {str(Path("maps/scan.png").absolute())}
    assert Image.open("maps/scan.png").width > 96
    model = guess_solo.load("run")
    assert len(model.predict("new").boxes) == len(model.embed("new/scan.png").boxes) == 6
    assert len(model.predict("new", tile=16).boxes) == 24
    assert len(model.predict(Image.open("new/scan.png")).vote) == 1

    Image.open("new/scan.png").crop((0, 0, SIDE, SIDE)).save("new/small.png")
    result = model.predict("new", maps="both")
    assert result.boxes[-1] is None and len(list(Path("both").glob("*.png"))) == 2
    assert model.similar("new/small.png", "new/scan.png", 1)[0]["box"] == "0 0 32 32"


def test_a_run_keeps_its_tiles(networks):
    guess_solo.adapt("photos", "other", backbone=networks["student"], size=32, tile=SIDE)
    with pytest.raises(InputError, match=r"data\.tile: 32 -> 16"):
        guess_solo.adapt("photos", "other", backbone=networks["student"], size=32, tile=16)


def test_a_lost_file_counts_among_the_files_and_not_among_their_tiles():
    Path("photos/0.png").write_text("cut off")
    assert len(guess_solo.load("run").predict("photos").skipped) == 1
    Path("photos/1.png").write_text("cut off")
    with pytest.raises(InputError, match="2 of the 12 images cannot be read"):
        guess_solo.load("run").predict("photos")


@pytest.mark.parametrize("bands", [1, 4, 5])
def test_sorted_tiles_keep_their_bands(networks, bands):
    Path("scenes").mkdir()
    values = np.random.default_rng(0).integers(4000, size=(96, 96, bands), dtype=np.uint16)
    tifffile.imwrite(
        "scenes/a.tif",
        values.transpose(2, 0, 1),
        metadata={"axes": "CYX"},
        photometric="minisblack",
    )
    rows = [["scenes/a.tif", f"{x} 0 {x + 32} 32", label] for x, label in [(0, "a"), (64, "b")]]
    pd.DataFrame(rows, columns=["path", "box", "label"]).to_csv("two.csv", index=False)
    model = guess_solo.adapt("scenes", "deep", backbone=networks["student"], size=32, tile=32)
    model.predict("scenes", "two.csv", sort_into="sorted")
    crops = [
        read_raw(file, model._loaded.cfg.data.bands).values for file in Path("sorted/b").iterdir()
    ]
    assert any(np.array_equal(crop, values[:32, 64:]) for crop in crops)


def test_a_files_boxes_stay_in_one_fold():
    scoring = Scoring(guess_solo.load("run")._loaded, "boxes.csv")
    files = [file_of(name) for name in scoring.train.names() + scoring.test.names()]
    examples = scoring.examples
    noise = examples.features.clone().normal_()  # No two look alike.
    folds = type(examples)(**vars(examples) | {"features": noise}).folds(scoring.loaded.head).folds
    assert len(set(folds)) > 1 and len(set(zip(files, folds, strict=True))) == 12


def test_a_review_lists_boxes():
    pd.read_csv("boxes.csv")[:12].to_csv("few.csv", index=False)
    review = guess_solo.load("run").review("boxes.csv", "few.csv", budget=5)
    review.save("review")
    asked = pd.read_csv("review/to_label.csv")[["path", "box"]]
    assert len(asked.merge(pd.read_csv("boxes.csv")[12:])) == 5
    assert [row["box"] for row in review.to_label] == asked.box.tolist()

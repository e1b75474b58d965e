"""What a click on the subject teaches."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import guess_solo
from guess_solo.classify.close_ups import WithCloseUp
from guess_solo.classify.heads.patch_head import PatchHead, patch_centres, peaks
from guess_solo.cli import main
from tests.helpers import counting_passes
from tests.pretrained import write_network

WIDTH, HEIGHT = 160, 120
SPOTS = {"clean": None, "red": (255, 0, 0), "blue": (0, 0, 255)}


def write_spots(root, name, per_class, seed):
    """Blotchy pictures with one small spot or none, and a table with a point on each spot."""
    rng, rows = np.random.default_rng(seed), []
    (root / name).mkdir()
    for number, (label, colour) in enumerate(list(SPOTS.items()) * per_class):
        blotches = Image.fromarray(rng.integers(70, 190, (3, 4, 3), dtype=np.uint8))
        picture = blotches.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
        x, y = int(rng.integers(10, WIDTH - 10)), int(rng.integers(10, HEIGHT - 10))
        if colour:
            picture.paste(colour, (x - 7, y - 6, x + 7, y + 6))
        picture.save(root / name / f"{number}.png")
        rows.append([f"{name}/{number}.png", label, f"{x} {y}" if colour else ""])
    pd.DataFrame(rows, columns=["path", "label", "point"]).to_csv(root / f"{name}.csv", index=False)


@pytest.fixture(scope="module")
def spots(networks, tmp_path_factory):
    root = tmp_path_factory.mktemp("spots")
    write_spots(root, "known", 8, seed=0)
    write_spots(root, "new", 15, seed=1)
    network = networks["teacher"]
    guess_solo.adapt(root / "known", root / "run", root / "known.csv", backbone=network, size=128)
    return root


@pytest.fixture
def model(spots, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(spots, tmp_path / "project"))
    return guess_solo.load("run")


def distances(frame):
    spotted = frame[frame.point.notna()]
    found, true = (
        spotted[c].str.split(expand=True).astype(int) for c in ("predicted_point", "point")
    )
    return np.hypot(*(found - true).to_numpy().T)


@pytest.mark.parametrize("slip", [0, 0.05])
def test_the_head_finds_the_clicked_kind_of_patch_and_not_an_odder_one(slip):
    generator = torch.Generator().manual_seed(0)
    patches = torch.randn(60, 144, 16, generator=generator) / 4
    subjects, decoys = torch.rand(60, 144, generator=generator).argsort()[:, :2].T
    patches[range(60), subjects, [0, 1] * 30] += 2
    patches[range(60), decoys, 2] += 4
    places, patches = patch_centres(12, 12)[subjects], patches.unflatten(1, (12, 12))
    targets = torch.eye(2, dtype=torch.bool).repeat(5, 1)
    head = PatchHead.fit(patches[:10], list(places[:10, None] + slip), targets)
    assert (peaks(head.heat(patches[10:])) == places[10:]).all(dim=1).float().mean() > 0.9


def test_points_lead_to_the_subject_and_help_to_name_it(model):
    with_points = model.predict("new.csv").to_pandas()
    assert np.mean(distances(with_points) < 20) > 0.7  # By chance, 0.06 would be.
    plain = model.fit(pd.read_csv("known.csv").drop(columns="point")).predict("new.csv").to_pandas()
    assert "predicted_point" not in plain
    right = [np.mean(frame.vote == frame.label) for frame in (plain, with_points)]
    assert right[1] > right[0]


def test_a_point_in_a_box_is_in_pixels_of_the_file(model):
    Image.new("RGB", (500, 400)).save("wall.png")
    (wall := Image.open("wall.png")).paste(Image.open("new/1.png"), (300, 200))
    wall.save("wall.png")
    boxed = pd.DataFrame({"path": ["wall.png"], "box": [(300, 200, 300 + WIDTH, 200 + HEIGHT)]})
    x, y = map(int, model.predict("new/1.png").predicted_point[0].split())
    assert model.predict(boxed).predicted_point.tolist() == [f"{x + 300} {y + 200}"]
    assert model.predict(Image.open("new/1.png")).predicted_point.tolist() == [f"{x} {y}"]


def test_a_fit_costs_predict_one_pass_and_the_store_keeps_only_the_last(model):
    with counting_passes(WithCloseUp) as passes:
        first = model.predict("new.csv", maps="maps")
        again = guess_solo.load("run").predict("new.csv")
    assert len(passes) == 45
    np.testing.assert_array_equal(first.probabilities, again.probabilities)
    assert len(list(Path("maps").glob("*.png"))) == 45

    model.fit(pd.read_csv("known.csv")[:12])
    size = Path("run/features.sqlite").stat().st_size
    refitted = model.predict("new.csv")
    assert Path("run/features.sqlite").stat().st_size < size + 45 * 1000
    Path("run/features.sqlite").unlink()
    fresh = guess_solo.load("run").predict("new.csv")
    np.testing.assert_allclose(refitted.probabilities, fresh.probabilities, atol=0.01)


def test_no_labelled_image_is_scored_where_its_own_point_lies(model):
    """Only the points tell these classes apart: one is clicked on its spot, and one beside it."""
    table = pd.read_csv("new.csv").query("label == 'red'").assign(label=list("ab" * 8)[:15])
    table.loc[table.label == "b", "point"] = "0 0"
    assert model.fit(table).evaluate(table)["score"]["run"]["value"] < 80


def test_every_command_scores_the_classifier_with_its_points(model):
    predicted = model.fit("known.csv").predict("new.csv").to_pandas()
    score = model.evaluate("new.csv")["score"]
    assert score["is_new"]
    assert score["run"]["value"] == pytest.approx(100 * np.mean(predicted.vote == predicted.label))
    own = model.evaluate("known.csv")["score"]
    assert own["is_stored"] and own["run"] == model.review("known", "known.csv").score["run"]
    assert main(["report", "run", "--data=new.csv"]) == main(["report", "run"]) == 0

    shutil.rmtree("known")
    Path("run/features.sqlite").unlink()
    assert guess_solo.load("run").evaluate()["score"]["run"] == own["run"]
    assert guess_solo.load("run").predict("new.csv").vote.tolist() == predicted.vote.tolist()


def test_predicted_points_are_no_labels(model):
    model.predict(pd.read_csv("known.csv").drop(columns="point")).save("out.csv")
    assert "predicted_point" in pd.read_csv("out.csv")
    assert model.fit("out.csv").predict("new/0.png").predicted_point is None


def test_one_point_is_enough_and_labels_may_be_several(model):
    table = pd.read_csv("known.csv")
    table.loc[2:, "point"], table.loc[1, "label"] = None, "red;large"
    result = model.fit(table).predict("new.csv").to_pandas()
    assert np.mean(distances(result.query("label == 'red'")) < 20) > 0.4


@pytest.mark.parametrize(
    ("network", "keys"),
    [("vit_tiny_patch16_224", []), ("test_resnet", ["data.framing=centre"])],
    ids=["8 bits", "a convolutional network on the centre"],
)
def test_the_export_gives_predicts_answers(model, network, keys, tmp_path):
    backbone = write_network(tmp_path, network)
    model = guess_solo.adapt("known", "other", backbone=backbone, size=128, overrides=keys)
    [file] = model.fit("known.csv").export("onnx-classifier", "model.onnx")
    paths = sorted(Path("new").iterdir())[:12]
    batch = np.stack([Image.open(path) for path in paths])
    labels, probabilities, *_ = onnxruntime.InferenceSession(file).run(None, {"pixels": batch})
    expected = model.predict(paths)
    assert labels.tolist() == expected.vote.tolist()
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=0.002)


def test_a_run_without_descriptors_says_that_it_ignores_points(model, networks, caplog):
    frozen = guess_solo.adapt("known", "frozen", backbone=networks["student"], minutes=0)
    assert frozen.fit("known.csv").predict("new/0.png").predicted_point is None
    assert "The points are not used" in caplog.text

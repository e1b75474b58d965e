"""From rounds of labels to answers that can be trusted, on colours that are partly in doubt."""

import csv
import shutil
import zipfile

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError
from tests.helpers import files_at

NAMES = ["red", "green", "blue"]


def write_colours(folder, count, seed):
    """A tenth of the images show two colours alike, and are of either class."""
    rng, truth = np.random.default_rng(seed), {}
    folder.mkdir()
    for number in range(count):
        label, pixels = rng.integers(3), rng.integers(40, 90, (16, 16, 3), dtype=np.uint8)
        pixels[..., [label, (label + rng.integers(1, 3) * (number % 10 == 0)) % 3]] += 120
        Image.fromarray(pixels).save(path := folder / f"{number}.png")
        truth[str(path)] = NAMES[label]
    return truth


def write_strangers(folder, count):
    folder.mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(2, size=(count, 16, 16, 1))):
        Image.fromarray((255 * pixels).astype(np.uint8).repeat(3, 2)).save(folder / f"{number}.png")
    return folder


def write_labels(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "random"), *rows])
    return path


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def adapted(networks, tmp_path_factory):
    root = tmp_path_factory.mktemp("trust")
    truth = write_colours(root / "photos", 700, 0)
    model = guess_solo.adapt(root / "photos", root / "run", backbone=networks["student"], size=32)
    rows = [(path, name, number >= 30) for number, (path, name) in enumerate(truth.items())]
    model.predict(root / "photos", write_labels(root / "labels.csv", rows[:250]))
    write_strangers(root / "strangers", 12)
    return root, truth


@pytest.fixture
def model(adapted, tmp_path):
    return guess_solo.load(shutil.copytree(adapted[0] / "run", tmp_path / "run"))


def test_the_answers_come_with_their_error_and_counts(adapted, model, tmp_path, capsys):
    (root, truth), out = adapted, tmp_path / "out.csv"
    images = [root / "photos", root / "strangers"]
    result = model.predict(images, max_error=0.05, find="red;blue", max_missed=0.1)
    labels = np.array([truth.get(path, "") for path in result.paths])
    is_wrong, is_own = result.vote != labels, labels != ""
    assert result.checks == 220 and not result.has_drifted
    assert result.error_rate.low < 100 * is_wrong[is_own].mean() < result.error_rate.high < 15
    assert abs(result.confidence[is_own].mean() - 1 + is_wrong[is_own].mean()) < 0.05
    assert result.accepted.mean() > 0.7 and is_wrong[result.accepted].mean() < 0.05
    assert result.unfamiliar[~is_own].all() and result.unfamiliar[is_own].mean() < 0.03
    assert not result.accepted[~is_own].any() and result.confidence[~is_own].max() < 0.5
    assert result.flagged[np.isin(labels, ["red", "blue"])].mean() > 0.9
    assert result.flagged[labels == "green"].mean() < 0.2
    for name, count in result.counts.items():
        assert count["low"] <= np.sum(labels == name) <= count["high"] < count["low"] + 80

    assert (
        main(["predict", str(model.path), *map(str, images), f"--out={out}", "--max-error=5%"]) == 0
    )
    rows, printed = table(out), capsys.readouterr().out
    assert sum(row["accepted"] == "True" for row in rows) == result.accepted.sum()
    assert (sureness := [float(row["confidence"]) for row in rows]) == sorted(sureness)
    assert f"{result.unfamiliar.sum()} of the 712" in printed
    assert "{low} to {high}".format(**result.counts["red"]) in printed


def test_without_enough_checks_nothing_is_accepted(adapted, model, tmp_path, capsys):
    root, truth = adapted
    rows = [(path, name, False) for path, name in truth.items()][:60]
    labels = write_labels(tmp_path / "labels.csv", rows)
    result = model.predict(root / "photos", labels, max_error=0.05, find="red")
    assert not result.accepted.any() and result.flagged.all() and result.error_rate is None
    assert result.counts["red"] == {"answers": np.sum(result.vote == "red")}
    assert f"at least {result.missing_checks} more checks" in " ".join(result.notes)
    assert main(["evaluate", str(model.path)]) == 0
    assert "of the labelled images only" in capsys.readouterr().out

    labels.write_text(labels.read_text().replace("False", "TRUE", 20))
    assert model.fit().predict(root / "photos").checks == 20 == model.evaluate()["checks"]["images"]

    fresh = [(path, name, True) for path, name in truth.items()][300:400]
    error = model.evaluate(write_labels(tmp_path / "fresh.csv", fresh))["checks"]["error"]
    votes = model.predict([path for path, *_ in fresh]).vote
    assert error["value"] == pytest.approx(100 * np.mean(votes != [row[1] for row in fresh]), 0.1)


def test_checks_do_not_vouch_for_other_images(adapted, model, caplog):
    root, truth = adapted
    drifted = model.predict(root / "strangers", max_error=0.5)
    assert drifted.has_drifted and "have drifted" in caplog.text
    red = model.predict([path for path in [*truth][250:] if truth[path] == "red"], max_error=0.5)
    for result in (drifted, red):
        assert not result.accepted.any() and result.error_rate is None


def test_a_run_keeps_its_trust_without_images_labels_or_store(adapted, networks, tmp_path):
    truth, strangers = write_colours(tmp_path / "photos", 60, 1), adapted[0] / "strangers"
    labels = write_labels(tmp_path / "labels.csv", [(*row, True) for row in truth.items()][:30])
    run = tmp_path / "run"
    model = guess_solo.adapt(
        tmp_path / "photos", run, labels, backbone=networks["student"], size=32
    )
    images = [strangers, *[*adapted[1]][:20]]
    before = model.predict(images)
    shutil.rmtree(tmp_path / "photos")
    labels.unlink(), (run / "features.sqlite").unlink()
    after = guess_solo.load(run).predict(images)
    np.testing.assert_allclose(after.confidence, before.confidence, atol=1e-3)
    assert after.checks == 30 and after.unfamiliar[:12].all()


def test_the_export_is_as_sure(adapted, model, tmp_path):
    [file] = model.export("onnx-classifier", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(file)
    result = model.predict([adapted[0] / "strangers/0.png", *[*adapted[1]][-21:]])
    for row, path in enumerate(result.paths):
        pixels = {"pixels": np.asarray(Image.open(path))}
        confidence, unfamiliar = session.run(["confidence", "unfamiliar"], pixels)
        assert confidence == pytest.approx(result.confidence[row], abs=0.01)
        assert unfamiliar == result.unfamiliar[row]


def test_reviews_draw_checks_until_they_are_answered(adapted, model, tmp_path):
    (root, truth), rows, drawn = adapted, [], []
    labels = write_labels(tmp_path / "labels.csv", [(*row, False) for row in truth.items()][:9])
    for _ in range(3):
        review = model.review(root / "photos", labels)
        assert len({row["path"] for row in review.to_label} - {row[0] for row in rows}) == 50
        drawn.append([row["path"] for row in review.to_label if row["random"]])
        answered = review.to_label[:-1]
        rows += [(row["path"], truth[row["path"]], row["random"]) for row in answered]
        write_labels(labels, rows)
    assert [len(paths) for paths in drawn] == [10, 10, 50]
    assert drawn[0][-1] == drawn[1][0] and drawn[1][-1] == drawn[2][0]
    review = model.review(root / "photos", labels, checks=7)
    assert [row["random"] for row in review.to_label] == [True] * 7
    assert review.checks == 67 == review.learning_curve["scored"]
    review.save(tmp_path / "out")
    assert all(note in (tmp_path / "out/review.html").read_text() for note in review.notes)
    assert main(["report", str(model.fit(labels).path), f"--data={labels}"]) == 0
    page = (model.path / "report.html").read_text()
    assert "By 67 check(s)" in page and "would likely add" in page


@pytest.mark.parametrize(
    ("cells", "checks"),
    [(["TRUE", " yes", "1", "", "False"], 3), (["0.31", "1", "0", "7e-3", "0.9"], 0)],
)
def test_the_column_random_as_people_write_it(adapted, tmp_path, cells, checks):
    rows = [(*row, cell) for row, cell in zip(adapted[1].items(), cells, strict=False)]
    assert (
        sum(r.is_random for r in files_at([write_labels(tmp_path / "a.csv", rows)]).rows) == checks
    )
    with pytest.raises(InputError, match=r"line 7.*true or false.*WAHR"):
        files_at([write_labels(tmp_path / "a.csv", [*rows, (*rows[0][:2], "WAHR")])])


def test_an_ensemble_takes_checks_from_python(run, images):
    files = sorted(images.glob("train/*/*.png"))
    items = [
        {"image": Image.open(file), "label": file.parent.name, "random": number % 4 > 0}
        for number, file in enumerate(files)
    ]
    result = guess_solo.load(run).predict(images / "val", items, max_error=0.3, same_source=True)
    assert result.checks == 36 and result.accepted.mean() > 0.5
    assert guess_solo.load(run, ["ensemble.size=2"]).predict(images / "val").checks == 36


@pytest.mark.parametrize(
    "flags", [["--max-error=5"], ["--max-error=nan"], ["--find=rde"], ["--max-missed=0.1"]]
)
def test_a_bad_bound_is_refused(adapted, model, tmp_path, flags):
    words = ["predict", str(model.path), str(adapted[0] / "strangers"), f"--out={tmp_path}/a.csv"]
    assert main([*words, *flags]) == 2 and not (tmp_path / "a.csv").exists()


def test_sorting_links_each_image_once_and_stays_in_its_folder(adapted, model, tmp_path):
    (root, truth), out = adapted, tmp_path / "deep/sorted"
    hostile = dict(zip(NAMES, ["../../up", "/tmp/x:y", "_UNSURE"], strict=True))
    labels = write_labels(tmp_path / "a.csv", [(p, hostile[truth[p]], 0) for p in [*truth][:90]])
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        archive.write(root / "photos/1.png", "1.png")
    images = [root / "photos", root / "strangers", tmp_path / "packed.zip"]
    result = model.predict(images, labels, sort_into=out)

    files, folders = list(out.glob("*/*")), sorted(path.name for path in out.iterdir())
    assert folders == ["_._.._up", "_UNSURE-2", "_tmp_x_y", "_unfamiliar", "_unsure"]
    assert len(files) == len(result.paths) and [*out.parent.iterdir()] == [out]
    [copy] = (file for file in files if not file.is_symlink())
    assert copy.read_bytes() == (root / "photos/1.png").read_bytes()
    unsure = {str(file.resolve()) for file in out.glob("_unsure/*")}
    assert unsure == set(result.paths[(result.confidence < 0.8) & ~result.unfamiliar]) - {
        *[*truth][:90]
    }
    assert len(set(files_at([out]).labels) - {None}) == 3

    for folder, fault in [(out, "not empty"), (root / "photos/sorted", "taken for images")]:
        with pytest.raises(InputError, match=fault):
            model.predict(root / "photos", sort_into=folder)
    with pytest.raises(InputError, match="in memory"):
        model.predict([Image.open(copy)], sort_into=tmp_path / "other")

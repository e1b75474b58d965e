"""A check speaks for the images that it was drawn from, and every command gives one score."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import guess_solo
from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.app.opening import open_session
from guess_solo.cli import main
from guess_solo.errors import InputError
from tests.classify.test_trust import write_colours, write_strangers


def write_batch(folder, count, seed, swapped=0):
    """A table of images. The share `swapped` look like all others, and are of another class."""
    truth = write_colours(Path(folder).absolute(), count, seed)
    table = pd.DataFrame({"path": list(truth), "label": list(truth.values())})
    is_odd = np.random.default_rng(seed).random(count) < swapped
    table.loc[is_odd, "label"] = table.label[is_odd].map(
        {"red": "green", "green": "blue", "blue": "red"}
    )
    return table.assign(group=Path(folder).name)


def answer(review, truth):
    offered = review.to_pandas()["to_label"]
    return offered.assign(label=offered.path.map(truth.set_index("path").label))


@pytest.fixture(scope="module")
def original(networks, tmp_path_factory):
    root = tmp_path_factory.mktemp("batches")
    (root / "photos").mkdir()
    write_batch(root / "photos/first", 500, 0).to_csv(root / "truth.csv", index=False)
    guess_solo.adapt(root / "photos", root / "run", backbone=networks["student"], size=32)
    return root


@pytest.fixture
def truth(original, tmp_path, monkeypatch):
    """The working folder has a run, its photos and their `labels.csv`, with 200 checks."""
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))
    truth = pd.read_csv("truth.csv")
    truth["path"] = truth.path.str.replace(str(original), str(Path.cwd()))
    truth[["path", "label"]][:215].assign(random=np.arange(215) >= 15).to_csv(
        "labels.csv", index=False
    )
    guess_solo.load("run").fit("labels.csv")
    return truth


def test_a_folder_that_grows_keeps_its_bound_for_the_old_images_alone(truth):
    model, new = guess_solo.load("run"), write_batch("photos/second", 300, 1, swapped=0.3)
    for _ in range(2):  # A new fit widens nothing.
        result = model.predict("photos", max_error=0.1)
        is_new = np.isin(result.paths, new.path)
        assert result.accepted[~is_new].mean() > 0.7 and not result.accepted[is_new].any()
        assert result.error_rate is None and "estimate" not in result.counts["red"]
        assert "other 300 unlabelled" in " ".join(result.notes) and result.missing_checks
        model.fit()

    labelled = answer(model.review("photos", checks=60), pd.concat([truth, new]))
    assert labelled.path.isin(new.path).all() and labelled.random.all()
    labelled.to_csv("second.csv", index=False)
    model.fit(["labels.csv", "second.csv"])
    result, rest = model.predict("photos/second", max_error=0.1), ~new.path.isin(labelled.path)
    votes = dict(zip(result.paths, result.vote, strict=True))
    wrong = 100 * np.mean(new.path[rest].map(votes) != new.label[rest])
    assert result.error_rate.value > 15 and result.error_rate.low < wrong < result.error_rate.high
    assert not result.accepted.any()

    by_group = model.predict("photos", group_level=1).groups
    assert by_group["second"]["error_rate"] == result.error_rate
    assert by_group["first"]["error_rate"].high < 20 and by_group["first"]["checks"] == 200
    third = write_batch("third", 50, 2)
    assert not model.predict(third, max_error=0.2, same_source=True).accepted.any()
    with pytest.raises(InputError, match="error rates differ"):
        model.export("onnx-classifier", "model.onnx", max_error=0.2)


def test_a_few_labels_of_a_new_batch_give_it_no_bound(truth):
    new = write_batch("second", 200, 1, swapped=0.3)
    new[:20].to_csv("second.csv", index=False)
    result = guess_solo.load("run").predict("second", ["labels.csv", "second.csv"], max_error=0.1)
    assert not result.accepted.any() and result.error_rate is None


def test_a_few_checks_of_a_new_batch_are_not_pooled_for_later_images(truth):
    model, new = guess_solo.load("run"), write_batch("second", 200, 1)
    answer(model.review("second", checks=20), new).to_csv("second.csv", index=False)
    with pytest.raises(InputError, match="cannot be compared"):
        model.fit(["labels.csv", "second.csv"]).export("onnx", "model.onnx", max_error=0.1)


def test_the_same_source_is_the_users_word_and_drift_overrules_it(truth):
    model, new = guess_solo.load("run"), write_batch("second", 60, 1)
    assert not model.predict(new, max_error=0.1).accepted.any()
    result = model.predict(new, max_error=0.1, same_source=True)
    assert (
        result.accepted.mean() > 0.7 and result.error_rate and "your word" in " ".join(result.notes)
    )
    assert (
        model.predict(new.path[1], max_error=0.1, same_source=True).accepted == result.accepted[1]
    )

    write_strangers(Path("third"), 30)
    mixed = model.predict(["second", "third"], max_error=0.1, same_source=True, group_level=1)
    assert mixed.groups["third"]["has_drifted"] and not mixed.groups["third"]["error_rate"]
    assert mixed.accepted.sum() == result.accepted.sum()
    lot = [*new.path[:7], *(f"third/{k}.png" for k in range(3))]
    assert not model.predict(lot, max_error=0.1, same_source=True).accepted.any()
    red = model.predict(new[new.label == "red"], max_error=0.1, same_source=True)
    assert not red.accepted.any() and "another mix" in " ".join(red.notes)

    file, card = model.export("onnx-classifier", "model.onnx", max_error=0.1)
    session = onnxruntime.InferenceSession(file)
    paths = [*new.path, "third/0.png"]
    accepted = [session.run(["accepted"], {"pixels": np.asarray(Image.open(p))})[0] for p in paths]
    assert accepted == [*result.accepted, False]
    assert all(text in card.read_text() for text in ("200 checks", "10%", "same source"))
    with pytest.raises(InputError, match="more checks"):
        model.export("onnx", "other.onnx", max_error=0.001)


def test_what_is_left_after_confirming_the_easy_ones_is_told_as_it_is(truth):
    model = guess_solo.load("run")
    before, rest = model.predict("photos", max_error=0.1), truth[215:]
    easy = rest[rest.index % 10 > 0][:230]
    easy[["path", "label"]].to_csv("easy.csv", index=False)
    result = model.predict("photos", ["labels.csv", "easy.csv"], max_error=0.1)
    left = rest.drop(easy.index)
    wrong = 100 * np.mean(
        left.path.map(dict(zip(result.paths, result.vote, strict=True))) != left.label
    )
    assert result.error_rate.value > 3 * before.error_rate.value
    assert before.error_rate.high < wrong < result.error_rate.high


def test_all_commands_give_one_score_and_one_error_rate(truth, capsys):
    truth[["path", "label"]][:215].assign(random=np.arange(215) >= 15)[::-1].to_csv(
        "labels.csv", index=False
    )
    model = guess_solo.load("run")
    report, review = model.evaluate(), model.review("photos")
    page = open_session(Path("run"), [Path("photos")], Path("labels.csv"), []).standing()
    figure = f"{report['score']['run']['value']:.1f}%"
    assert review.score["run"] == pytest.approx(report["score"]["run"]) and figure in page["score"]
    error = pytest.approx(model.predict("photos").error_rate._asdict())
    assert (
        report["checks"]["error"] == error == page["error"] and review.error_rate._asdict() == error
    )

    truth[300:400].to_csv("new.csv", index=False)
    right = 100 * np.mean(model.predict(truth[300:400]).vote == truth.label[300:400])
    assert model.evaluate("new.csv")["score"]["run"]["value"] == pytest.approx(right)
    assert (
        main(["evaluate", "run", "--data=new.csv"])
        == main(["report", "run", "--data=new.csv"])
        == 0
    )
    printed, html = capsys.readouterr().out, Path("run/report.html").read_text()
    assert printed.splitlines()[0] in html and f"All {round(100 - right)} mistakes" in html
    assert len(re.findall(r"\d%", printed)) == 1 and "top-5" not in printed


@pytest.mark.parametrize(
    "options", [{"format": "BMP"}, {"format": "JPEG", "quality": 98, "subsampling": 0}]
)
def test_no_copy_of_a_learnt_picture_is_scored(networks, tmp_path, options):
    rng, labels = np.random.default_rng(0), ["a", "b"] * 20
    for number in range(40):
        picture = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
        picture = picture.resize((48, 48), Image.Resampling.BICUBIC)
        picture.save(tmp_path / f"{number}.png")
        picture.save(tmp_path / f"{number}.jpg", **options)
    first, copies = (
        pd.DataFrame({"path": [tmp_path / f"{k}.{suffix}" for k in range(40)], "label": labels})
        for suffix in ("png", "jpg")
    )
    model = guess_solo.adapt(first, tmp_path / "run", first, backbone=networks["student"], size=32)
    assert model.predict(copies).vote.tolist() == labels
    for table in (copies, pd.concat([first, copies])):
        score = model.evaluate(table)["score"]
        assert score["scoring"] == "cross-validation" and score["run"]["value"] < 75


@pytest.mark.parametrize("way", ["group", "--group-column=site", "--group-level=2"])
def test_groups_come_from_a_column_or_a_level_of_folders(truth, way, capsys):
    Path("sites").mkdir()
    tables = [
        write_batch(f"sites/{name}", 40, k, swapped=k // 3) for k, name in enumerate("abcd", 0)
    ]
    table = pd.concat(tables)
    if way == "--group-level=2":
        for path, label in zip(map(Path, table.path), table.label, strict=True):
            (path.parent / label).mkdir(exist_ok=True)
            path.rename(path.parent / label / path.name)
    table.rename(columns={"group": "site"} if "site" in way else {}).to_csv(
        "sites.csv", index=False
    )
    data = "sites" if way == "--group-level=2" else "sites.csv"
    assert main(["fit", "run", data, *[way] * (way != "group")]) == 0

    model = guess_solo.load("run")
    score = model.evaluate()["score"]
    assert score["by_group"] and list(score["classes"]) == ["blue", "green", "red"]
    assert score["groups"]["d"]["score"] < 20 < 60 < score["groups"]["a"]["score"]
    assert main(["evaluate", "run"]) == 0 and "on a new group" in capsys.readouterr().out
    assert list(model.predict(data).groups) == list("abcd")


def test_the_page_takes_on_a_new_batch_and_keeps_the_labels(truth):
    new = write_batch("second", 200, 1)
    new[["path", "group"]].to_csv("second.csv", index=False)
    session = open_session(Path("run"), [Path("second.csv")], None, [])
    assert session.standing()["uncovered"] == 200 and not session.standing()["error"]
    names = new.set_index("path").label
    for image in session.grids.checks(80).sections[0].images:
        session.answer("label", {image: Entry()}, names[session.collection.paths[image]])
    result = session.store_classifier().predict("second", max_error=0.2)
    assert result.checks == 280 and result.accepted.mean() > 0.5
    assert result.error_rate._asdict() == pytest.approx(session.standing()["error"])
    assert pd.read_csv("labels.csv").group.value_counts().to_dict() == {"second": 80}


def test_a_rare_class_is_ranked_before_it_has_a_bound(truth):
    words = ["predict", "run", "photos", "--out=out.csv", "--find=red", "--max-missed=0.001"]
    assert main([*words, "--probabilities"]) == 0
    out = pd.read_csv("out.csv").merge(truth, on="path")
    assert out.flagged.all() and out.find_score.is_monotonic_decreasing
    assert (out.label[:130] == "red").mean() > 0.95
    np.testing.assert_allclose(out.filter(like="probability_").sum(axis=1), 1, atol=1e-4)


def test_false_alarms_set_a_cut_from_good_images_alone(networks, tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.integers(90, 130, size=(420, 32, 32, 3), dtype=np.uint8)
    pixels[400:, 8:16, 8:16] = 255
    images = list(map(Image.fromarray, pixels))
    good = (images[:99], ["good"] * 99)
    model = guess_solo.adapt(
        images[:99], tmp_path / "run", good, backbone=networks["teacher"], size=32
    )
    votes = model.predict(images[99:], false_alarms=0.1).vote
    assert 0.03 < np.mean(votes[:-20] == "anomaly") < 0.2 and set(votes[-20:]) == {"anomaly"}
    with pytest.raises(InputError, match=r"99 good.*at least 199.*--false-alarms 0.01 or more"):
        model.predict(images, false_alarms=0.005)

    file, card = model.export("onnx-classifier", tmp_path / "model.onnx", false_alarms=0.1)
    session = onnxruntime.InferenceSession(file)
    labels = [session.run(["label"], {"pixels": image})[0][0] for image in pixels[-60:]]
    assert labels == votes[-60:].tolist() and "99 left-out good images" in card.read_text()

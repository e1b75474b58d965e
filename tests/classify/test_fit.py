"""A run keeps its labels, follows edits to them, and loses none with their files."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import guess_solo
from guess_solo.classify import classifier
from guess_solo.classify.heads.head import Head
from guess_solo.cli import main
from tests.helpers import COLOURS, shrunk, train, write_images

SWATCHES = [Image.new("RGB", (20, 16), colour) for colour in COLOURS.values()]
NAMES = list(COLOURS)


def write_table(path, rows, header="path,label"):
    path.write_text(header + "\n" + "".join(f"{file},{name}\n" for file, name in rows))


def rows_of(*names):
    return [(f"photos/{name}/{k}.png", name) for name in names for k in range(3)]


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def votes(project, data=None, *overrides):
    return guess_solo.load(project / "run", overrides).predict(SWATCHES, data).vote.tolist()


@pytest.fixture
def project(trained, tmp_path):
    """A run beside five photos a class, of which three are labelled."""
    shutil.copytree(trained, (project := tmp_path / "project") / "run")
    write_images(project / "photos", per_class=5, seed=7)
    write_table(project / "labels.csv", rows_of(*NAMES))
    return project


@pytest.fixture
def fits(monkeypatch):
    calls, fit = [], Head.fit
    monkeypatch.setattr(Head, "fit", lambda *args: calls.append(args) or fit(*args))
    return calls


@pytest.mark.parametrize("source", ["labels.csv", "photos", "absolute.csv", "ids.csv"])
def test_a_class_outlives_its_files_and_a_new_name_for_the_project(project, tmp_path, source):
    write_table(project / "absolute.csv", [(project / p, name) for p, name in rows_of(*NAMES)])
    if source == "ids.csv":
        for file in list(project.glob("photos/*/*")):
            file.rename(file.with_stem(file.parent.name + file.stem))
        write_table(project / source, [(f"{n}{k}", n) for n in NAMES for k in range(3)], "id,label")
    assert votes(project, project / source) == NAMES
    shutil.rmtree(project / "photos/red")
    (project / "run/features.sqlite").unlink()
    project = project.rename(tmp_path / "renamed")
    assert votes(project) == NAMES and not (project / "run/earlier-classifiers").exists()

    if source == "photos":
        (project / "photos/blue").rename(project / "photos/Blue")
    else:
        edit(project / source, ",blue", ",Blue")
    assert votes(project) == ["Blue", "green", "red"]
    shutil.rmtree(project / "photos")
    assert votes(project, None, "evaluation.classifier=probe") == ["Blue", "green", "red"]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_naming_a_folder_again_keeps_an_emptied_class_and_drops_a_removed_one(
    project, caplog, is_wrapped
):
    named = classes = project / "photos"
    if is_wrapped:
        classes = shutil.copytree(classes, (named := project / "set") / "images")
    votes(project, named)
    for file in classes.glob("red/*"):
        file.unlink()
    assert votes(project, named) == NAMES
    (classes / "red").rmdir()
    assert "red" not in votes(project, named)
    assert "no longer have the class(es) red" in caplog.text


def test_one_of_two_tables_may_go_while_the_other_is_edited(project):
    tables = [project / "a.csv", project / "b.csv"]
    write_table(tables[0], rows_of("blue", "green"))
    write_table(tables[1], rows_of("red"))
    assert votes(project, tables) == NAMES
    tables[0].unlink()
    for old, new in [("red", "warm"), ("warm", "hot")]:
        edit(tables[1], f",{old}", f",{new}")
        assert votes(project) == ["blue", "green", new]


def test_rows_that_are_taken_out_take_their_labels_along(project):
    votes(project, project / "labels.csv")
    write_table(project / "labels.csv", rows_of("blue", "green"))
    assert set(votes(project)) == {"blue", "green"}


def test_a_copied_project_follows_its_own_table(project, tmp_path):
    votes(project, project / "labels.csv")
    copy = shutil.copytree(project, tmp_path / "copy")
    edit(copy / "labels.csv", ",red", ",warm")
    edit(project / "labels.csv", ",blue", ",cold")
    assert (votes(copy), votes(project)) == (["blue", "green", "warm"], ["cold", "green", "red"])


def test_so_does_one_that_has_no_classifier_yet(images, tmp_path):
    old = shutil.copytree(images, tmp_path / "old")
    train("barlow_twins_cpu", *shrunk(old, old), "max_epochs=1")
    new = shutil.copytree(old, tmp_path / "new")
    (new / "train/red").rename(new / "train/warm")
    assert votes(new) == ["blue", "green", "warm"]


def test_a_run_that_is_taken_to_another_project_keeps_its_labels(project, tmp_path):
    votes(project, project / "labels.csv")
    write_images((other := tmp_path / "other") / "photos", per_class=3, seed=8)
    write_table(other / "labels.csv", [(path, name[0]) for path, name in rows_of(*NAMES)])
    shutil.move(project / "run", other)
    shutil.rmtree(project)
    assert votes(other) == NAMES
    model = guess_solo.load(other / "run")
    assert len(model.review(other / "photos").to_label) == 9


def test_only_another_content_is_an_edit(project, fits):
    votes(project, project / "labels.csv")
    stored = (project / "run/classifier.pt").read_bytes()
    os.utime(project / "photos/red/0.png", (0, 0))
    assert votes(project) == NAMES and (project / "run/classifier.pt").read_bytes() == stored
    (project / "photos/red/0.png").rename(project / "photos/red/moved.png")
    edit(project / "labels.csv", "red/0.png", "red/moved.png")
    assert votes(project) == NAMES and len(fits) == 1
    shutil.copy(project / "photos/red/4.png", project / "photos/red/1.png")
    assert votes(project) == NAMES and len(fits) == 2


def test_a_run_that_cannot_be_written_still_follows_its_labels(project, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError("read-only")

    votes(project, project / "labels.csv")
    monkeypatch.setattr(classifier, "FileLock", refuse)
    edit(project / "labels.csv", ",red", ",warm")
    assert votes(project) == ["blue", "green", "warm"] and "cannot keep it" in caplog.text


def test_commands_at_once_each_get_their_own_classifier(project):
    def predict(number):
        table = project / f"{number}.csv"
        write_table(table, [(path, f"{name} {number}") for path, name in rows_of(*NAMES)])
        return votes(project, table)

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(predict, range(3)))
    assert answers == [[f"{name} {number}" for name in NAMES] for number in range(3)]
    assert votes(project) in answers
    assert len(list(project.glob("run/earlier-classifiers/*"))) == 2


def test_a_replaced_classifier_can_be_put_back(project, monkeypatch):
    monkeypatch.setattr(classifier, "KEPT_CLASSIFIERS", 2)
    for old, new in [("red", "a"), ("a", "b"), ("b", "c"), ("c", "d")]:
        edit(project / "labels.csv", f",{old}\n", f",{new}\n")
        votes(project, project / "labels.csv")
    first, _ = sorted(project.glob("run/earlier-classifiers/*"))
    shutil.copy(first, project / "run/classifier.pt")
    assert votes(project) == ["blue", "green", "b"]


def test_labels_from_python_are_kept_too(project):
    votes(project, list(zip(SWATCHES * 2, "xyzxyz", strict=True)))
    assert votes(project, None, "evaluation.classifier=probe") == ["x", "y", "z"]


def test_review_knows_the_runs_labels_wherever_their_images_are(project):
    votes(project, project / "labels.csv")
    photos = (project / "photos").rename(project / "pictures")
    shutil.copy(photos / "blue/0.png", photos / "blue/copy.png")
    (photos / "red/0.png").unlink()
    (review := guess_solo.load(project / "run").review(photos)).save(project / "out")
    assert sorted(Path(row["path"]).stem for row in review.to_label) == [*"333444"]
    assert (review._collection.labels >= 0).sum() == 9


def test_evaluate_leads_with_the_classifier_that_predicts(project, digits, capsys):
    run = str(project / "run")
    result = guess_solo.load(run).predict(digits / "val", digits / "train")
    pairs = zip(result.paths, result.vote, strict=True)
    top1 = 100 * sum(f"/{vote}/" in path for path, vote in pairs) / 120
    for data in (digits, digits / "val"):  # With the classifier's labels, and without.
        assert main(["evaluate", run, f"--data={data}"]) == 0
        first = capsys.readouterr().out.splitlines()[0]
        assert f"predict uses: {top1:.1f}%" in first and "120" in first


def test_evaluate_works_on_the_copy(networks, project, tmp_path):
    chosen = {"backbone": networks["teacher"], "size": 32, "minutes": 0}
    keys = ["evaluation.probe_epochs=1"]
    model = guess_solo.adapt(
        project / "photos", project / "frozen", project / "labels.csv", **chosen, overrides=keys
    )
    before = model.evaluate()["verdict"]
    run = shutil.move(model.path, tmp_path / "alone")
    shutil.rmtree(project)
    Path(run, "features.sqlite").unlink()
    assert guess_solo.load(run).evaluate()["verdict"] == before
    assert main(["report", str(run)]) == 0


def test_evaluate_does_not_pass_another_classifier_off_as_the_runs(project, capsys):
    write_table(
        project / "wrong.csv", [(path, NAMES[k % 3]) for k, (path, _) in enumerate(rows_of(*NAMES))]
    )
    write_table(project / "two.csv", rows_of("blue", "green"))
    for fitted, line in [
        ("wrong", "predict would fit"),
        ("two", "predict uses: 0.0%"),
        ("labels", "uses"),
    ]:
        votes(project, project / f"{fitted}.csv")
        assert main(["evaluate", str(project / "run"), f"--data={project}/labels.csv"]) == 0
        assert line in capsys.readouterr().out.splitlines()[0]


@pytest.mark.parametrize("is_used_between", [True, False])
def test_a_new_project_of_the_old_name_is_not_followed(project, tmp_path, is_used_between):
    votes(project, project / "labels.csv")
    moved = project.rename(tmp_path / "moved")
    assert not is_used_between or votes(moved) == NAMES
    (moved / "labels.csv").unlink()
    write_images(project / "photos", per_class=3, seed=8)
    write_table(project / "labels.csv", [(path, name[0]) for path, name in rows_of(*NAMES)])
    assert votes(moved) == NAMES


def test_a_copy_depends_on_nothing_in_the_original(project, tmp_path):
    votes(project, project / "labels.csv")
    first, second = (shutil.copytree(project, tmp_path / name) for name in "ab")
    write_table(project / "labels.csv", rows_of("blue", "green"))
    (first / "labels.csv").unlink()
    edit(second / "labels.csv", ",red", ",warm")
    renamed = guess_solo.load((second / "run").rename(second / "renamed"))
    assert votes(first) == NAMES and renamed.predict(SWATCHES).vote[2] == "warm"


def test_a_table_that_stays_behind_is_still_followed(project, tmp_path):
    write_table(project / "labels.csv", rows_of("blue", "green"))
    write_images(tmp_path / "photos", per_class=3, seed=9)
    write_table(tmp_path / "red.csv", rows_of("red"))
    votes(project, [project / "labels.csv", tmp_path / "red.csv"])
    (tmp_path / "archive").mkdir()
    edit(tmp_path / "red.csv", ",red", ",warm")
    assert votes(project.rename(tmp_path / "archive/project")) == ["blue", "green", "warm"]


def test_splits_that_are_made_later_are_no_classes(project):
    votes(project, project / "photos")
    (project / "photos").rename(project / "train")
    write_images(project / "photos/test", per_class=2, seed=9)
    (project / "train").rename(project / "photos/train")
    assert votes(project) == votes(project) == NAMES


@pytest.mark.parametrize("gone", ["photos/red", "photos"])
def test_what_a_fine_tuning_held_out_stays_held_out(project, gone, fits):
    words = ["transfer", str(project / "run"), "--task=classification", f"--data={project}/photos"]
    keys = ["max_steps=1", "evaluation.probe_epochs=1", "data.num_workers=0"]
    assert main([*words, f"--out={project}/tuned", *keys]) == 0
    before, model = (
        json.loads((project / "tuned/evaluation.json").read_text()),
        guess_solo.load(project / "tuned"),
    )
    shutil.rmtree(project / gone)
    fits.clear()
    assert model.predict(SWATCHES).classes.tolist() == NAMES and not fits
    assert (
        model.evaluate()["classifier"] == before["classifier"]
        and before["classifier"]["images"] == 3
    )

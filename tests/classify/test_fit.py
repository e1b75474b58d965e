"""Only a fit changes a run's classifier, which is a snapshot of its labels."""

import enum
import json
import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image

import guess_solo
from guess_solo.classify import classifier
from guess_solo.classify.heads.head import Head
from guess_solo.classify.loaded import LoadedRun
from guess_solo.cli import main
from guess_solo.errors import InputError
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


def stored(project):
    return (project / "run/classifier.pt").read_bytes()


def pasted(text):
    """The words of the last command that a message shows."""
    return shlex.split(text.rpartition("guess-solo ")[2].splitlines()[0])


@pytest.mark.parametrize("source", ["labels.csv", "photos", "absolute.csv", "ids.csv"])
def test_a_classifier_outlives_its_files_and_a_new_name_for_the_project(project, tmp_path, source):
    write_table(project / "absolute.csv", [(project / p, name) for p, name in rows_of(*NAMES)])
    if source == "ids.csv":
        for file in list(project.glob("photos/*/*")):
            file.rename(file.with_stem(file.parent.name + file.stem))
        write_table(project / source, [(f"{n}{k}", n) for n in NAMES for k in range(3)], "id,label")
    assert main(["fit", str(project / "run"), str(project / source)]) == 0
    before = stored(project)
    shutil.rmtree(project / "photos")
    (project / "run/features.sqlite").unlink()
    project = project.rename(tmp_path / "renamed")
    assert votes(project) == votes(project, None, "evaluation.classifier=probe") == NAMES
    assert stored(project) == before


@pytest.mark.parametrize("source", ["labels.csv", "photos"])
def test_an_edit_gets_one_line_with_the_command_to_run(project, capsys, source):
    run, out = str(project / "run"), f"--out={project}/out.csv"
    assert main(["fit", run, str(project / source)]) == 0
    before, predict = stored(project), ["predict", run, str(project / "photos"), out]
    os.utime(project / source)
    assert main(predict) == 0 and "has changed" not in capsys.readouterr().err
    if source == "photos":
        (project / "photos/red").rename(project / "photos/warm")
    else:
        edit(project / source, ",red", ",warm")
    for command in (["evaluate", run], ["review", *predict[1:3], f"--out={project}/r"], predict):
        assert main(command) == 0
        [line] = [line for line in capsys.readouterr().err.splitlines() if "guess-solo fit" in line]
    assert stored(project) == before and ",warm," not in (project / "out.csv").read_text()
    assert main(pasted(line)) == 0 and votes(project) == ["blue", "green", "warm"]


def test_using_and_scoring_store_nothing(project, tmp_path, caplog):
    model, table = guess_solo.load(project / "run"), project / "other.csv"
    write_table(table, rows_of("blue", "green"))

    def use():
        model.evaluate(table), model.evaluate(), model.review(project / "photos", table)
        model.export("onnx", tmp_path / "model.onnx")
        assert main(["report", str(model.path), f"--data={table}"]) == 0
        assert votes(project, None, "evaluation.classifier=probe", "ensemble.size=2") == NAMES

    assert votes(project) == NAMES and "guess-solo fit" in caplog.text
    model.evaluate(table)
    assert not (project / "run/classifier.pt").exists()
    model.fit(project / "labels.csv")
    before = stored(project)
    use()
    assert stored(project) == before


def test_the_kind_that_was_fitted_stays(project, fits):
    guess_solo.load(project / "run", ["evaluation.classifier=probe"]).fit(project / "labels.csv")
    fits.clear()
    assert votes(project) == NAMES and not fits


def test_more_blocks_get_the_same_labels_and_the_same_pictures(project):
    guess_solo.load(project / "run", ["ensemble.size=2"]).fit(project / "labels.csv")
    edit(project / "labels.csv", ",red", ",warm")
    assert votes(project) == NAMES
    (project / "run/features.sqlite").unlink()
    shutil.copytree(project / "photos/blue", project / "photos/red", dirs_exist_ok=True)
    with pytest.raises(InputError, match="labelled images are gone"):
        votes(project)


def test_no_namesake_is_learnt_when_a_drive_is_unplugged(project, tmp_path, capsys):
    drive = shutil.move(project / "photos", tmp_path / "usb")
    rows = [(Path(drive, path.removeprefix("photos/")), name) for path, name in rows_of(*NAMES)]
    write_table(project / "labels.csv", rows)
    for name, other in zip(NAMES, NAMES[1:] + NAMES[:1], strict=True):
        shutil.copytree(Path(drive, other), project / "site-b" / name)
    fit = ["fit", str(project / "run"), str(project / "labels.csv")]
    assert main(fit) == 0
    before, copy = stored(project), shutil.move(drive, tmp_path / "backup")
    assert votes(project) == NAMES
    assert main(fit) == 2 and "may be another picture" in capsys.readouterr().err
    assert stored(project) == before
    assert main([*fit, f"--image-root={copy}"]) == 0 and votes(project) == NAMES


@pytest.mark.parametrize("title", ["species", "the 'kind'", "-x", "null", "${a}", "007"])
def test_the_question_shows_a_command_that_works(project, capsys, title):
    write_table(project / "labels.csv", rows_of(*NAMES), f"photo,{title}")
    assert main(["fit", str(project / "run"), str(project / "labels.csv")]) == 2
    assert not (project / "run/classifier.pt").exists()
    assert main(pasted(capsys.readouterr().err)) == 0 and votes(project) == NAMES
    edit(project / "labels.csv", ",red", ",warm")
    assert votes(project, project / "labels.csv")[2] == "warm"  # It is not asked again.


def test_each_flag_is_a_key_and_an_argument(project, tmp_path):
    rows = [(f"D:/{path},{path}", name) for path, name in rows_of(*NAMES)]
    write_table(table := tmp_path / "far.csv", rows, "photo,mask,kind")
    answers = {"path_column": "photo", "label_column": "kind", "image_root": project / "photos"}
    keys = [f"data.{key}={value}" for key, value in answers.items()]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in answers.items()]
    assert votes(project, table, *keys) == NAMES
    model = guess_solo.load(project / "run")
    assert model.evaluate(table, **answers)["same_labels"]
    assert len(model.fit(table, **answers).predict(table, **answers).paths) == 9
    assert main(["predict", str(model.path), str(table), f"--out={tmp_path}/a.csv", *flags]) == 0


def test_a_named_column_is_remembered_beside_one_with_a_known_title(project):
    rows = [(f"{path},{k % 2}", name) for k, (path, name) in enumerate(rows_of(*NAMES))]
    write_table(table := project / "labels.csv", rows, "path,category,species")
    guess_solo.load(project / "run").fit(table, label_column="species")
    assert votes(project, table) == NAMES
    edit(table, "category,species", "site,label")
    assert votes(project, table) == NAMES


def test_adapt_fits_the_labels_as_they_are_after_its_work(project, networks, monkeypatch):
    table, fill = project / "labels.csv", LoadedRun.fill_store
    monkeypatch.setattr(LoadedRun, "fill_store", lambda *a: edit(table, ",red", ",hot") or fill(*a))
    chosen = {"backbone": networks["teacher"], "size": 32, "minutes": 0}
    keys = ["evaluation.probe_epochs=1"]
    model = guess_solo.adapt(project / "photos", project / "new", table, **chosen, overrides=keys)
    assert "hot" in model.predict(SWATCHES).classes


@pytest.mark.parametrize("kind", ["frame", "two tables"])
def test_held_out_rows_are_never_learnt_or_offered(project, monkeypatch, kind):
    monkeypatch.chdir(project)
    frame = pd.DataFrame(rows_of(*NAMES), columns=["path", "label"])
    frame = frame.assign(split=["train", "val", "test"] * 3, excluded=[False] * 8 + [True])
    frame[frame.split == "train"].to_csv("a.csv"), frame[frame.split != "train"].to_csv("b.csv")
    labels = frame if kind == "frame" else ["a.csv", "b.csv"]
    model = guess_solo.load("run").fit(labels)
    result = model.predict("photos")
    assert sum(map(bool, result.labels)) == 3 and len(result.excluded) == 1
    for review in (model.review("photos"), model.review("photos", labels)):
        assert sorted(Path(row["path"]).stem for row in review.to_label) == [*"333444"]


def test_labels_from_python_are_asked_for_again(project):
    model = guess_solo.load(project / "run").fit((SWATCHES, ["x", "y", "z"]))
    with pytest.raises(InputError, match="came from Python"):
        model.fit()


def test_a_table_goes_along_while_its_images_stay(project, tmp_path):
    photos = (project / "photos").rename(tmp_path / "photos")
    write_table(project / "labels.csv", [(tmp_path / p, name) for p, name in rows_of(*NAMES)])
    votes(project, project / "labels.csv")
    copy = shutil.copytree(project, tmp_path / "deep/down/copy")
    edit(copy / "labels.csv", ",red", ",warm")
    assert "warm" in guess_solo.load(copy / "run").fit().predict(photos).classes


def test_a_copied_project_has_its_own_table(project, tmp_path):
    votes(project, project / "labels.csv")
    copy = shutil.copytree(project, tmp_path / "copy")
    edit(copy / "labels.csv", ",red", ",warm")
    edit(project / "labels.csv", ",blue", ",cold")
    for run in ((copy / "run").rename(copy / "renamed"), project / "run"):
        assert main(["fit", str(run)]) == 0
    (copy / "renamed").rename(copy / "run")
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
    with pytest.raises(InputError, match="no folder or file"):
        model.fit()


def test_a_read_only_run_serves_one_command(project, monkeypatch, caplog):
    votes(project, project / "labels.csv")
    before, access = stored(project), os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: path != project / "run" and access(path, mode)
    )
    edit(project / "labels.csv", ",red", ",warm")
    assert votes(project, project / "labels.csv")[2] == "warm" and "read-only" in caplog.text
    assert main(["fit", str(project / "run")]) == 2 and stored(project) == before


def test_a_full_disk_is_a_failure(project, networks, monkeypatch, capsys):
    def refuse(*_):
        raise OSError("Cannot write it: No space left on device.")

    adapt = ["adapt", str(project / "photos"), f"--out={project}/new", "--size=32", "--minutes=0"]
    adapt += [f"--backbone={networks['teacher']}", f"--data={project}/labels.csv"]
    assert main([*adapt, "evaluation.probe_epochs=1"]) == 0
    before = (project / "new/classifier.pt").read_bytes()
    edit(project / "labels.csv", ",red", ",warm")
    monkeypatch.setattr(classifier, "write_plain", refuse)
    capsys.readouterr()
    assert main(adapt) == 2 and "is ready" not in capsys.readouterr().err
    assert (project / "new/classifier.pt").read_bytes() == before
    assert not list(project.glob("new/earlier-classifiers/*"))


@pytest.mark.parametrize("damage", [lambda path: path.write_text("junk"), partial(torch.save, {})])
def test_a_damaged_classifier_names_both_ways_out(project, capsys, damage):
    votes(project, project / "photos"), votes(project, project / "labels.csv")
    damage(project / "run/classifier.pt")
    assert main(["predict", str(project / "run"), str(project), f"--out={project}/a.csv"]) == 2
    message = capsys.readouterr().err
    assert "earlier-classifiers" in message
    assert main([*pasted(message)[:-1], str(project / "labels.csv")]) == 0
    assert votes(project) == NAMES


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


def test_a_link_to_a_vanished_folder_loses_no_class(project, tmp_path):
    (project / "photos/red").rename(tmp_path / "drive")
    (project / "photos/red").symlink_to(tmp_path / "drive")
    model = guess_solo.load(project / "run").fit(project / "photos")
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    for use in (model.fit, model.predict):
        with pytest.raises(InputError, match=r"red is a link to .*drive, which is not there"):
            use(project / "photos")


def test_bare_names_are_not_refitted_on_other_pictures(project):
    for site, names in {"a": ("red", "blue"), "b": ("blue", "red")}.items():
        (project / f".{site}").mkdir()
        for k in range(6):
            shutil.copy(
                project / f"photos/{names[k % 2]}/{k // 2 + 2 * (site == 'b')}.png",
                project / f".{site}/IMG_{k}.png",
            )
    write_table(
        project / "labels.csv", [(f"IMG_{k}.png", ("red", "blue")[k % 2]) for k in range(6)]
    )
    (project / ".a").rename(project / "a")
    model = guess_solo.load(project / "run").fit(project / "labels.csv")
    (project / "a").rename(project / "renamed")
    before = model.fit().predict(SWATCHES).vote.tolist()
    shutil.rmtree(project / "renamed")
    (project / ".b").rename(project / "b")
    with pytest.raises(InputError, match="other pictures than at the last fit"):
        model.fit()
    assert votes(project) == before


Colour = enum.Enum("Colour", NAMES)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (list(Colour), NAMES),
        ([name.encode() for name in NAMES], NAMES),
        (list(map(Path, NAMES)), NAMES),
        ([date(2020, 1, day) for day in (1, 2, 3)], [f"2020-01-0{day}" for day in (1, 2, 3)]),
        (pd.cut(pd.Series([1, 5, 8]), [0, 3, 6, 9]), ["(0, 3]", "(3, 6]", "(6, 9]"]),
        (["None", "Mild", "Severe"], ["None", "Mild", "Severe"]),
        ([["a"], ["b"], ["a", "b"]], ["a", "b", "a;b"]),
    ],
)
def test_labels_of_any_naming_type_are_their_text(project, labels, classes):
    model = guess_solo.load(project / "run").fit((SWATCHES, labels))
    assert model.predict(SWATCHES).labels.tolist() == classes


def test_a_mask_beside_its_image_is_not_learnt(project):
    Image.new("L", (20, 16)).save(project / "photos/red/0_mask.png")
    model = guess_solo.load(project / "run").fit(project / "photos")
    assert model._loaded.stored_classifier().images == 15

"""Stored runs on a user's own images, which `tests.own_images` made.

Of format 2, `adapted` is frozen, and `student` has a classifier that spread its labels. `stopped`
ended after one of two epochs, with `_unlabeled` among its classes. The others are named after their
TIFFs. Format 3 has two blocks, of which the second stopped after one of its two epochs. Its
adapted runs have descriptors, and one kind of labels each.
Format 4 was fitted on a table that needed answers.
"""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml

import guess_solo
from guess_solo.data.sources.memory import Items
from guess_solo.errors import InputError, Question
from guess_solo.runs.folder import Run
from tests.helpers import ROOT, logged, stopped_after_a_save, train
from tests.own_images import TIFFS, write_tiffs, write_wide

STORED = ROOT / "tests/stored/format-2-own"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def restore_wide(project, count=24):
    """The very files that the runs saw. Another version of Pillow writes other bytes."""
    shutil.unpack_archive(ROOT / f"tests/stored/images/wide-{count}.zip", project)
    return project / "wide"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    restore_wide(tmp_path / "project", 66)
    return tmp_path / "project"


def assert_answers(name, image):
    model, expected = guess_solo.load(name), EXPECTED[name]
    np.testing.assert_allclose(model.embed(image).embeddings, expected["features"], atol=1e-4)
    probabilities = model.predict(image).probabilities
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=2e-3)


def test_a_frozen_run_keeps_its_central_square(project):
    assert_answers("adapted", "wide/right/5.png")
    assert guess_solo.load("adapted").preprocess.resize == 48


@pytest.mark.parametrize("kind", TIFFS)
def test_a_run_reads_its_tiffs_as_it_did(project, kind):
    write_tiffs(project / "tiffs" / kind, kind)
    assert_answers(kind, f"tiffs/{kind}/wet/0.tif")


def test_a_spread_classifier_stays_until_the_next_fit(project, caplog):
    shutil.move("labels.csv", "away.csv")
    assert_answers("student", "wide/right/5.png")
    assert "spread its labels" in caplog.text
    result = guess_solo.load("student").predict("wide/right/5.png", "away.csv")
    expected = EXPECTED["student"]["without spreading"]
    np.testing.assert_allclose(result.probabilities, expected, atol=0.01)


def test_the_same_command_continues_with_its_views_and_classes(project):
    shutil.copytree("wide", "sorted")
    (project / "sorted/_unlabeled").mkdir()
    shutil.move("sorted/left/0.png", "sorted/_unlabeled/0.png")
    options = [
        *("name=stopped", "checkpoint.dir=.", "data.dataset=custom", "data.train_path=sorted"),
        *("data.num_workers=0", "augmentations.0.crop_size=12", "backbone.kwargs.width=2"),
        *("method_kwargs.proj_hidden_dim=8", "method_kwargs.proj_output_dim=8"),
        *("optimizer.batch_size=16", "accelerator=cpu", "precision=32-true"),
    ]
    for _ in range(2):
        train("barlow_twins_tuned_cpu", *options)
    [loss] = logged(Run(project / "stopped").block_path(0), "train_ssl_loss_epoch")
    assert loss == pytest.approx(EXPECTED["stopped"]["loss"], rel=1e-3)


def test_format_3_answers_as_it_did_and_continues(tmp_path):
    project = shutil.copytree(ROOT / "tests/stored/format-3", tmp_path / "project")
    run, expected = Run(project / "run"), json.loads((project / "expected.json").read_text())
    restore_wide(project)
    model, image = guess_solo.load(run.path, ["ensemble.size=1"]), project / "wide/right/5.png"
    np.testing.assert_allclose(model.embed(image).embeddings, expected["features"], atol=1e-4)
    probabilities = model.predict(image).probabilities
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=2e-3)
    train(run.config_path, f"checkpoint.dir={project}", f"data.train_path={project / 'wide'}")
    [loss] = logged(run.block_path(1), "train_ssl_loss_epoch")
    assert loss == pytest.approx(expected["loss"], rel=1e-3)


@pytest.mark.parametrize("name", ["adapted", "student"])
def test_an_old_classifier_keeps_its_answers_and_its_file_without_its_images(project, name):
    before = (project / name / "classifier.pt").read_bytes()
    assert guess_solo.load(name).predict("wide/right/0.png").labels.tolist() == ["right"]
    shutil.copy("wide/right/5.png", "asked.png")
    shutil.rmtree("wide/right")
    assert_answers(name, "asked.png")
    with pytest.raises(InputError, match=r"labelled images are gone.*guess-solo fit"):
        guess_solo.load(name, ["evaluation.classifier=probe"]).predict("asked.png")
    assert (project / name / "classifier.pt").read_bytes() == before


def test_an_old_classifier_tells_of_an_edit_and_waits_for_a_fit(project, caplog):
    assert_answers("adapted", "wide/right/5.png")
    assert "has changed" not in caplog.text
    labels = project / "labels.csv"
    labels.write_text(labels.read_text().replace(",right", ",east"))
    assert_answers("adapted", "wide/right/5.png")
    assert "labels.csv has changed" in caplog.text
    assert guess_solo.load("adapted").fit().predict("wide").classes.tolist() == ["east", "left"]


def as_format_3(run):
    """Make a run's config what that release wrote, which had no keys for its guesses."""
    values = yaml.safe_load(run.config_path.read_text())
    for key in ("path_column", "label_column", "image_root"):
        del values["data"][key]
    run.config_path.write_text(yaml.safe_dump(values | {"format_version": 3}))


@pytest.mark.parametrize("start", ["", "C:/Users/me/"])
def test_a_run_whose_table_was_guessed_at_continues(tiny, images, tmp_path, start):
    shutil.copytree(images / "train", tmp_path / "photos")
    files = sorted(tmp_path.glob("photos/*/*"))
    rows = [
        f"{start}{f.relative_to(tmp_path)},s{k % 2},{f.parent.name}" for k, f in enumerate(files)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["photo,site,colour", *rows]))
    keys = [*tiny, f"data.train_path={tmp_path / 't.csv'}", "data.val_path=null"]
    answers = ["data.label_column=colour", *([f"data.image_root={tmp_path}"] if start else [])]
    with pytest.raises(Question):
        train("barlow_twins_cpu", *keys)
    with stopped_after_a_save():
        train("barlow_twins_cpu", *keys, *answers)
    as_format_3(run := Run(tmp_path / "run"))
    assert train("barlow_twins_cpu", *keys).is_finished(0)
    assert run.read_config().data.label_column == "colour"


def test_an_adapted_run_whose_images_were_guessed_at_continues(networks, images, tmp_path):
    shutil.copytree(images / "val", tmp_path / "photos")
    rows = [f"/old/{file.relative_to(tmp_path)}" for file in tmp_path.glob("photos/*/*")]
    (table := tmp_path / "t.csv").write_text("\n".join(["path", *rows]))
    chosen = {"backbone": networks["teacher"], "size": 32, "minutes": 0}
    guess_solo.adapt(table, tmp_path / "run", image_root=tmp_path, **chosen)
    as_format_3(Run(tmp_path / "run"))
    assert guess_solo.adapt(table, tmp_path / "run", **chosen).path == tmp_path / "run"


def test_a_classifier_whose_column_was_guessed_is_fitted_again_without_asking(tmp_path):
    project = shutil.copytree(ROOT / "tests/stored/format-3-adapted", tmp_path / "project")
    restore_wide(project)
    entries = torch.load(project / "several-labels/classifier.pt")["labels"]["entries"]
    rows = [f"{path.removeprefix('/project/')},x,{own[0]}" for path, own in entries.items()]
    (project / "several.csv").write_text("\n".join(["path,site,sides", *rows]))
    model = guess_solo.load(project / "several-labels")
    before = model.predict(project / "wide").vote.tolist()
    assert model.predict(project / "wide", project / "several.csv").vote.tolist() == before


def test_a_run_that_numbered_its_pairs_of_paths_and_labels_continues(tiny, images, monkeypatch):
    pairs = [(path, path.parent.name) for path in sorted(images.glob("train/*/*"))]
    keys = [key for key in tiny if not key.startswith(("data.dataset", "data.train", "data.val"))]
    with stopped_after_a_save(), monkeypatch.context() as patch:
        patch.setattr(Items, "_paths", lambda _: [])
        guess_solo.pretrain("barlow_twins_cpu", keys, pairs)
    assert Run(guess_solo.pretrain("barlow_twins_cpu", keys, pairs).path).is_finished(0)


def test_format_3_holds_its_labels_without_their_images(tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-3/run", tmp_path / "run")
    image = write_wide(tmp_path / "other", seed=1) / "right/5.png"
    model = guess_solo.load(run, ["ensemble.size=1", "evaluation.classifier=probe"])
    assert model.predict(image).vote.tolist() == ["right"]
    assert not (run / "earlier-classifiers").exists()


@pytest.mark.parametrize("name", ["one-label", "several-labels", "only-good"])
def test_a_run_with_descriptors_answers_as_it_did(tmp_path, name):
    project = shutil.copytree(ROOT / "tests/stored/format-3-adapted", tmp_path / "project")
    expected = json.loads((project / "expected.json").read_text())
    image = write_wide(tmp_path / "other", seed=1) / "right/5.png"
    model = guess_solo.load(project / name)
    features = model.embed(image).embeddings
    np.testing.assert_allclose(features, expected["one-label"]["features"], atol=1e-3)
    result = model.predict(image)
    answer = result.strangeness if name == "only-good" else result.probabilities
    np.testing.assert_allclose(answer, expected[name]["answer"], atol=2e-3)


def test_format_4_answers_as_it_did_and_remembers_its_table(tmp_path, caplog):
    project = shutil.copytree(ROOT / "tests/stored/format-4", tmp_path / "project")
    expected, model = json.loads((project / "expected.json").read_text()), project / "run"
    images = restore_wide(project)
    for _ in range(2):
        result = guess_solo.load(model).predict(images)
        assert result.excluded == [str(images / "left/0.png")] and result.checks == 6
        np.testing.assert_allclose(result.probabilities, expected["probabilities"], atol=5e-3)
        guess_solo.load(model).fit()
    assert "has changed" not in caplog.text

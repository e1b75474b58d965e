import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.evaluation.few_shot import (
    SVM_COST,
    FewShot,
    draw_episodes,
    nearest_logits,
    svm_logits,
    vote_accuracies,
)
from guess_solo.evaluation.splits import SplitReader, labelled_splits
from tests.helpers import image_set, shrunk, train, write_orbits


@pytest.fixture(scope="module")
def plain_run(images, tmp_path_factory):
    options = shrunk(images, tmp_path_factory.mktemp("plain"))
    return train("barlow_twins_cpu", *options, "ensemble.size=2").path


@pytest.fixture(scope="module")
def orbit_run(images, tmp_path_factory):
    root = tmp_path_factory.mktemp("orbits")
    write_orbits(root / "seen", per_class=3)
    write_orbits(root / "new", per_class=5, first=3)
    source = [f"data.train_path={root / 'seen'}", "data.val_path=null", "data.orbits=files"]
    return train("orbit_triplet", *shrunk(images, root), *source).path


@pytest.mark.parametrize("classes", [2, 4])
def test_the_classifiers_decide_as_scikit_learns(classes):
    generator = torch.Generator().manual_seed(0)
    shots, queries = (
        torch.nn.functional.normalize(torch.randn(shape, generator=generator), dim=-1)
        for shape in ((classes, 3, 6), (50, 6))
    )
    known = shots.flatten(0, 1), np.arange(classes).repeat(3)
    for ours, theirs in (
        (svm_logits, LinearSVC(C=SVM_COST)),
        (nearest_logits, KNeighborsClassifier(1)),
    ):
        assert (
            ours(shots, queries).argmax(1).tolist() == theirs.fit(*known).predict(queries).tolist()
        )


def test_each_resample_has_its_own_vote():
    right, wrong, labels = torch.eye(2), 1 - torch.eye(2), torch.arange(2)
    blocks = [[right, wrong], [right, wrong], [wrong, right]]
    assert vote_accuracies(blocks, [labels] * 2) == [100, 0]


def test_resamples_differ_and_keep_orbits_apart():
    orbits = np.arange(72) // 3
    images = image_set(np.zeros((72, 1, 1, 3)), orbits % 3, list("abc"), orbits=orbits)
    episodes = list(draw_episodes(images, None, 5))
    assert len({episode.shots.tobytes() for episode in episodes}) == 10
    for shots, queries in episodes:
        assert (images.labels[shots] == np.arange(3)[:, None]).all() and len(np.unique(shots)) == 15
        assert len(queries) == 36 and not set(orbits[shots].flat) & set(orbits[queries])
    with pytest.raises(InputError, match="a has 12 in half"):
        list(draw_episodes(images, None, 13))


def test_any_run_is_scored_with_its_vote(plain_run, capsys):
    assert main(["evaluate", str(plain_run), "--shots", "5,1", "--untrained"]) == 0
    report = json.loads((plain_run / "evaluation.json").read_text())
    for scores in report["few_shot"].values():
        assert list(scores) == ["1", "5"] and len(scores["1"]["blocks"]) == 2
        vote = scores["5"]["vote"]
        assert len(vote["resamples"]) == 10 and vote["mean"] == np.mean(vote["resamples"]) > 90
    assert "linear" in report and "few_shot" in report["untrained"]
    assert f"{vote['mean']:.2f} ± {vote['std']:.2f}" in capsys.readouterr().out

    alone = guess_solo.load(plain_run).evaluate(shots=[1])
    assert alone["few_shot"]["svm"]["1"] == report["few_shot"]["svm"]["1"]
    assert main(["evaluate", str(plain_run), "--shots=17"]) == 2
    assert "blue has 16" in capsys.readouterr().err


def test_each_score_is_of_its_own_weights(plain_run):
    model = guess_solo.load(plain_run, ["data.dataset=digits", "evaluation.probe_epochs=1"])
    report, loaded = model.evaluate(untrained=True, shots=[1]), model._loaded
    scores = [
        *report["few_shot"]["svm"]["1"]["blocks"],
        report["untrained"]["few_shot"]["svm"]["1"]["vote"],
    ]
    encoder = loaded.encoder.of([model.backbones[1]])
    few_shot = FewShot(
        *labelled_splits(loaded.cfg.data), [1], SplitReader(loaded.cfg.data, encoder)
    )
    alone = few_shot.report(few_shot.classify(encoder))["svm"]["1"]["vote"]
    assert scores[1] == alone and len({score["mean"] for score in scores}) == 3


def test_a_copy_in_both_splits_is_an_error(plain_run, images, tmp_path):
    shutil.copytree(images, tmp_path / "data")
    shutil.copy(images / "train/red/9.png", tmp_path / "data/val/red/renamed.png")
    with pytest.raises(InputError, match=r"share 1 image.*9\.png and .*renamed\.png"):
        guess_solo.load(plain_run).evaluate(tmp_path / "data", shots=[1])


def test_an_orbit_in_two_listings_is_an_error(plain_run, images, tmp_path):
    for split in ("train", "val"):
        lines = [
            f"{file},{file.parent.name},{file.parent.name}{file.stem}"
            for file in images.glob(f"{split}/*/*")
        ]
        (tmp_path / f"{split}.csv").write_text("\n".join(["path,label,orbit", *lines]))
    paths = [f"data.{split}_path={tmp_path / split}.csv" for split in ("train", "val")]
    with pytest.raises(InputError, match="share 18 orbit"):
        guess_solo.load(plain_run, paths).evaluate(shots=[1])


def test_an_orbit_run_is_scored_on_orbits_that_it_has_not_seen(orbit_run):
    model, root = guess_solo.load(orbit_run), orbit_run.parent
    with pytest.raises(InputError, match="has not seen"):
        model.evaluate(shots=[1])
    with pytest.raises(InputError, match="Pretraining and the labelled images share"):
        model.evaluate(root / "seen", shots=[1])
    with pytest.raises(InputError, match="Pretraining and the labelled images share"):
        guess_solo.load(orbit_run, ["data.val_fraction=0.6"]).evaluate(shots=[1])

    other = model.evaluate(root / "new", shots=[2])
    assert other["data"]["orbits"] == "files" and other["data"]["val_images"] == 9
    held_out = guess_solo.load(orbit_run, [f"data.val_path={root / 'new'}"]).evaluate(shots=[2])
    assert (
        min(report["few_shot"]["nearest"]["2"]["vote"]["mean"] for report in (other, held_out)) > 90
    )


def test_held_out_orbits_may_be_of_new_classes(orbit_run, tmp_path, caplog):
    write_orbits(tmp_path, per_class=4, first=20)
    for folder in list(tmp_path.iterdir()):
        folder.rename(tmp_path / f"another {folder.name}")
    report = guess_solo.load(orbit_run, [f"data.val_path={tmp_path}"]).evaluate(shots=[2])
    assert report["few_shot"]["nearest"]["2"]["vote"]["mean"] > 90 and report["knn"]["vote"] == 0
    assert "3 held-out class(es) are unknown" in caplog.text

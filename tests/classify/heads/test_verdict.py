import json

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, precision_score, recall_score

from guess_solo.classify.heads import intervals
from guess_solo.classify.heads.folds import assign_folds
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.series import find_series, split_long_series
from guess_solo.classify.heads.verdict import Folds
from guess_solo.classify.heads.wording import headline
from guess_solo.cli import main
from guess_solo.data.classes import Classes
from tests.helpers import evaluate, stopped_after_a_save, train


def answers(folds, features):
    return folds.answers(Head(), features[None])


def as_answers(labels, classes):
    return Answers.of(torch.eye(classes)[labels.astype(int)][None], False)


def one_hot(labels, classes):
    return torch.eye(classes, dtype=torch.bool)[labels]


def covers(estimate, truth):
    return estimate.low <= 100 * truth <= estimate.high


@pytest.mark.parametrize(("series", "length"), [(10, 1), (50, 1), (1000, 1), (40, 8)])
@pytest.mark.parametrize(("first", "second"), [(0.6, 0.5), (0.97, 0.9), (0.8, 0.8)])
def test_intervals_cover_the_truth(series, length, first, second):
    """Most images of a series share their luck, and the two networks share most of theirs."""
    rng, numbers, hits = np.random.default_rng(0), np.arange(series).repeat(length), []
    for _ in range(500):
        luck = np.where(
            rng.random(len(numbers)) < 0.8, rng.random(series)[numbers], rng.random(len(numbers))
        )
        other = np.where(rng.random(series)[numbers] < 0.7, luck, rng.random(series)[numbers])
        score = intervals.accuracy(luck < first, numbers)
        gain = intervals.difference(luck < first, other < second, numbers)
        hits.append([covers(score, first), covers(gain, first - second)])
    assert np.mean(hits, axis=0).min() > 0.92
    if series == 1000:
        assert np.mean(hits, axis=0).max() < 0.98  # Nor are they wider than they need be.


@pytest.mark.parametrize(
    ("per_class", "repeats"),
    [(5, 30), *(pytest.param(count, 400, marks=pytest.mark.slow) for count in (2, 5, 20))],
)
def test_cross_validated_intervals_cover_the_accuracy_on_new_images(per_class, repeats):
    generator, classes, hits = torch.Generator().manual_seed(0), Classes.of("abcdefghij"), []
    centres = torch.randn(10, 32, generator=generator) / 2

    def draw(count):
        labels = torch.arange(10).repeat(count)
        good = centres[labels] + torch.randn(len(labels), 32, generator=generator)
        return [good, good + torch.randn(good.shape, generator=generator) / 2], labels

    fresh, truth = draw(300)
    for _ in range(repeats):
        features, labels = draw(per_class)
        series = find_series(features, labels.numpy())
        folds = Folds.cross_validated(labels.numpy(), classes, series)
        verdict = folds.verdict(*(answers(folds, block) for block in features))
        fitted = Head().fit(torch.stack(features), one_hot(labels, 10)).logits
        run, start = (fitted(torch.stack(fresh)).argmax(dim=2) == truth).float().mean(dim=1)
        pairs = {"run": run, "start": start, "difference": run - start}.items()
        hits.append([covers(intervals.Estimate(**verdict[key]), true) for key, true in pairs])
    print(per_class, np.mean(hits, axis=0))
    assert np.mean(hits, axis=0).min() >= (0.92 if repeats > 100 else 0.85)


def test_balanced_intervals_cover_the_truth():
    rng, hits = np.random.default_rng(0), []
    truth, recalls = (
        np.repeat([0, 1, 2], [300, 25, 10]),
        np.array([[0.95, 0.6, 0.5], [0.9, 0.4, 0.2]]),
    )
    folds = Folds.held_out(truth, Classes.of("abc"), np.arange(len(truth)))
    for _ in range(300):
        given = (truth + (rng.random((2, len(truth))) > recalls[:, truth])) % 3
        found = folds.verdict(*(as_answers(row, 3) for row in given))["balanced"]
        means = recalls.mean(axis=1)
        pairs = {"run": means[0], "difference": means[0] - means[1]}.items()
        hits.append([covers(intervals.Estimate(**found[key]), true) for key, true in pairs])
    assert np.mean(hits, axis=0).min() > 0.92


def test_always_naming_the_common_class_is_no_good_score():
    truth = np.repeat([0, 1], [900, 100])
    folds, careful = (
        Folds.held_out(truth, Classes.of("ab"), np.arange(1000)),
        np.arange(1000) >= 750,
    )
    verdict = folds.verdict(as_answers(0 * truth, 2), as_answers(careful, 2))
    assert verdict["difference"]["low"] > 0 and verdict["answer"] == "worse"
    line = headline(verdict | {"is_stored": True})
    assert line.startswith("Balanced top-1") and "50.0%" in line and "90.0%" not in line


def test_series_of_one_scene_do_not_flatter_the_score():
    """The scenes say nothing about their class, so only a leak can beat chance."""
    generator, scenes = torch.Generator().manual_seed(0), np.arange(40).repeat(5)
    features = torch.randn(40, 64, generator=generator)[scenes]
    features += torch.randn(features.shape, generator=generator) / 5
    labels, scores = scenes % 4, []
    for series in (find_series([features], labels), np.arange(200)):
        folds = Folds.cross_validated(labels, Classes.of("abcd"), series)
        scores.append(folds.accuracy(answers(folds, features)))
    assert scores[0].low < 25 < scores[0].high and scores[1].value > 95


def test_descriptors_find_series_that_the_plain_features_miss():
    generator, scenes = torch.Generator().manual_seed(0), np.arange(40).repeat(5)
    same = torch.randn(40, 900, generator=generator)[scenes]
    own, described = (
        same + blur * torch.randn(200, 900, generator=generator) for blur in (0.6, 0.7)
    )
    assert len(set(find_series([own], scenes % 4))) == 200
    assert np.array_equal(find_series([described, own], scenes % 4, is_described=True), scenes)


def test_a_chain_over_a_plain_class_counts_as_many_scenes():
    series = np.r_[[0] * 60, [1] * 60, np.arange(2, 142), [142] * 20]
    sizes = np.bincount(split_long_series(series, np.repeat([0, 1, 2], [60, 200, 20])))
    assert sorted(sizes[sizes > 1]) == [5] * 12 + [20, 60]


def test_each_class_is_left_in_every_folds_training_images():
    series, labels = np.array([0, 0, 0, 1, 2, 2, 3, 4, 5]), np.array([0, 0, 0, 0, 1, 1, 2, 2, 2])
    folds = assign_folds(series, labels)
    assert folds[0] == folds[2] != folds[3] and list(folds[4:6]) == [-1, -1]
    assert len(set(folds[6:])) == 3


@pytest.mark.parametrize(
    ("count", "ours", "theirs", "answer"),
    [
        (10, 1, 3, "too few labels to tell"),
        (400, 10, 60, "better"),
        (400, 60, 10, "worse"),
        (4000, 40, 44, "level"),
    ],
)
def test_the_answer(count, ours, theirs, answer):
    folds = Folds.held_out(np.zeros(count + 5, int), Classes.of("ab"), np.arange(count))
    run, start = np.arange(count) < ours, np.arange(count)[::-1] < theirs
    assert folds.verdict(as_answers(run, 2), as_answers(start, 2))["answer"] == answer


def test_the_classes_scores_are_scikit_learns():
    truth, answers = np.random.default_rng(0).integers(3, size=(2, 60))
    verdict = Folds.held_out(truth, Classes.of("abc"), np.arange(60)).verdict(
        as_answers(answers, 3), None
    )
    assert verdict["balanced"]["run"]["value"] == pytest.approx(
        100 * balanced_accuracy_score(truth, answers)
    )
    rows = verdict["classes"].values()
    for key, score in (("recall", recall_score), ("precision", precision_score)):
        assert [row[key] for row in rows] == pytest.approx(
            100 * score(truth, answers, average=None)
        )
    matrix = [[row["confusion"][name] for name in "abc"] for row in rows]
    assert matrix == confusion_matrix(truth, answers).tolist()


@pytest.mark.parametrize("present", [[0, 1, 2, 3], [1, 3], [0, 2, 3]])
def test_the_logistic_classifier_is_scikit_learns(present):
    labels = torch.tensor(present * 9 + present[:1] * 20)
    features = torch.randn(len(labels), 6, generator=torch.Generator().manual_seed(0))
    features = (features - features.mean(dim=0)) / features.var(dim=0, correction=0).sum().sqrt()
    ours = (
        Head().fit(7 * features[None] + 3, one_hot(labels, 4)).predict_proba(7 * features[None] + 3)
    )
    theirs = LogisticRegression(C=100, class_weight="balanced", max_iter=1000).fit(features, labels)
    np.testing.assert_allclose(ours[:, present], theirs.predict_proba(features), atol=5e-3)


def test_a_run_is_compared_with_its_start_on_the_held_out_images(tiny):
    run = train("barlow_twins_cpu", *tiny, "max_epochs=1")
    report = evaluate(
        run,
        ["data.dataset=digits", "evaluation.probe_epochs=5", "evaluation.classifier=probe"],
        untrained=True,
    )
    verdict, start = report["verdict"], report["untrained"]["linear"]["vote"]
    assert (verdict["scoring"], verdict["images"]) == ("held out", 597)
    assert verdict["run"]["value"] == pytest.approx(report["linear"]["vote"]) != start
    assert verdict["start"]["value"] == pytest.approx(start)
    assert verdict["difference"]["value"] == pytest.approx(report["linear"]["vote"] - start)


def test_it_goes_on_without_the_starting_weights(tiny, digits, capsys):
    source = train("barlow_twins_cpu", *tiny, "name=source").checkpoint_path(0)
    run = train("barlow_twins_cpu", *tiny, f"backbone.checkpoint={source}")
    source.unlink()
    assert main(["evaluate", str(run.path), "--untrained", f"--data={digits / 'train'}"]) == 0
    assert "starting weights are gone" in capsys.readouterr().out
    verdict = json.loads((run.path / "evaluation-train.json").read_text())["verdict"]
    assert verdict["scoring"] == "cross-validation" and verdict["images"] > 150
    assert verdict["run"]["value"] > 15 and verdict["difference"] is None


def test_an_unfinished_run_is_scored_at_its_last_checkpoint(tiny):
    options = [*tiny, "scheduler.name=none"]
    with stopped_after_a_save():
        train("barlow_twins_cpu", *options, "ensemble.size=2")
    short = train("barlow_twins_cpu", *options, "name=short", "max_epochs=1")
    keys = ["data.dataset=digits", "evaluation.probe_epochs=2"]
    stopped, finished = (
        evaluate(type(short)(short.path.parent / n), keys) for n in ("run", "short")
    )
    assert (stopped["unfinished"], finished["unfinished"]) == ([0, 1], [])
    assert stopped["knn"] == finished["knn"]

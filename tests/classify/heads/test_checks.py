"""The bounds, on made-up checks whose true rates are known."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from guess_solo.classify.heads.audit import AuditSample
from guess_solo.classify.heads.calibration import Calibration
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.ood import OODDetector, has_drifted
from guess_solo.classify.heads.sequential import mean_interval
from guess_solo.classify.heads.trust import Examples, Trust
from guess_solo.data.classes import Classes

LOOKS = (20, 40, 70, 100, 150, 200, 300, 450, 700)


def checks_of(is_wrong, confidence):
    truth = np.tile([True, False], (len(is_wrong), 1))
    probabilities = np.stack([confidence, 1 - confidence], axis=1)
    return AuditSample(truth, truth ^ np.asarray(is_wrong)[:, None], probabilities, confidence)


def test_an_interval_holds_for_users_who_stop_when_they_like_where_the_usual_one_fails():
    rng, ours, usual = np.random.default_rng(0), 0, 0
    for _ in range(100):
        seen = [values[:count] for values in [rng.random(700) < 0.3] for count in LOOKS]
        ours += any(not low <= 0.3 <= high for low, high in map(mean_interval, seen))
        fixed = (binomtest(x.sum(), len(x)).proportion_ci(method="wilson") for x in seen)
        usual += any(not low <= 0.3 <= high for low, high in fixed)
    assert ours <= 5 and usual >= 15
    assert np.diff(mean_interval(seen[-1])) < 0.14 and mean_interval([]) == (0, 1)


def test_hardly_a_user_accepts_answers_whose_confidence_means_nothing():
    rng, misled = np.random.default_rng(0), 0
    for _ in range(100):
        checks = checks_of(rng.random(700) < 0.101, rng.random(700))
        misled += any(not checks.select(slice(n)).cut_for_errors(0.1).missing for n in LOOKS)
    assert misled <= 5


def test_the_cut_accepts_nearly_all_that_it_may():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.6, 1, 5000)  # Above 0.8, a tenth are wrong.
    assert (
        0.8
        < checks_of(rng.random(5000) > confidence, confidence).cut_for_errors(0.1).threshold
        < 0.87
    )
    tied = checks_of(np.arange(400) >= 300, np.ones(400))
    assert tied.cut_for_errors(0.1).threshold == np.inf


@pytest.mark.parametrize(("count", "wrong"), [(0, 0), (30, 0), (100, 2)])
def test_as_many_more_checks_as_it_asks_for_can_be_enough_and_no_fewer(count, wrong):
    def cut(size):
        return checks_of(np.arange(size) < wrong, np.full(size, 0.9)).cut_for_errors(0.05)

    missing = cut(count).missing
    assert cut(count + missing) == (0.9, 0) and cut(count + missing - 1) == (np.inf, 1)


def test_a_class_is_found():
    scores = np.random.default_rng(0).random(1000)
    checks = checks_of(np.zeros(1000, bool), scores)
    assert 0.06 < checks.cut_for_misses([0], 0.1).threshold < 0.1
    assert checks.select(slice(9)).cut_for_misses([0], 0.05) == (-np.inf, 69)
    assert checks.cut_for_misses([1], 0.05) == (-np.inf, 78)


def test_counts_undo_the_bias_of_the_answers():
    rng = np.random.default_rng(0)
    is_rare = rng.random(5400) < 0.05
    said = is_rare | (rng.random(5400) < 0.2)
    truth, chosen = (np.stack([x, ~x], axis=1) for x in (is_rare, said))
    checks = AuditSample(truth[:400], chosen[:400], chosen[:400], np.full(400, 0.9))
    (estimate, low, high), _ = checks.counts(chosen[400:])
    assert low < is_rare[400:].sum() < high < said[400:].sum() / 2 and low < estimate < high
    assert checks.counts(chosen[:0]) == [(0, 0, 0)] * 2

    assert checks.matches_distribution(chosen[400:], np.full(5000, 0.9))
    assert not checks.matches_distribution(chosen[said], np.full(said.sum(), 0.9))
    assert not checks.matches_distribution(chosen[400:], np.full(5000, 0.7))


def test_chosen_labels_may_have_taken_a_folders_mistakes():
    checks = checks_of(np.arange(200) < 60, np.ones(200))
    plain, emptied = checks.error_rate(), checks.error_rate(chosen=100, unlabelled=200)
    assert 15 < plain.low < plain.value == 30 and emptied == (30, 0, plain.high)


def test_calibration_cools_a_head_that_is_too_sure():
    generator = torch.Generator().manual_seed(0)
    odds = 2 * torch.randn(4000, generator=generator)
    answers = Answers.of(torch.stack([4 * odds, 0 * odds], dim=1)[None], False)
    is_right = torch.rand(4000, generator=generator) < odds.abs().sigmoid()
    found = Calibration.fit(answers, is_right)(answers)
    assert (found - odds.abs().sigmoid()).abs().mean() < 0.02


def blobs(count, noise, seed=0):
    labels = np.arange(count) % 4
    spread = noise * torch.randn(count, 40, generator=torch.Generator().manual_seed(seed))
    features = torch.eye(4, 40)[labels] + spread
    return Examples(features[None], labels, Classes.of(list("abcd")), np.zeros(count, bool))


def test_no_check_is_scored_by_a_head_that_saw_its_label():
    noise = blobs(36, 100)
    examples = Examples(noise.features, noise.labels, noise.classes, np.arange(36) >= 4)
    fitted = Head().fit(noise.features, truth := noise.classes.targets(noise.labels))
    assert torch.equal(fitted.predict(noise.features), truth)
    checks = Trust.of_checks(Head(), examples).checks
    assert len(checks) == 32 and checks.error_rate().value > 50


def test_copies_do_not_flatter_the_confidence():
    few, new = blobs(40, 1), blobs(400, 1, seed=1)
    rows = np.arange(40).repeat(4)
    copied = Examples(few.features[:, rows], few.labels[rows], few.classes, few.is_check[rows])
    answers = Head().fit(copied.features, few.classes.targets(copied.labels)).answers(new.features)
    accuracy = np.mean(answers.chosen.byte().argmax(dim=1).numpy() == new.labels)
    assert abs(Trust.fit(Head(), copied).calibration(answers).mean() - accuracy) < 0.15
    assert answers.belief.mean() - accuracy > 0.3


def test_series_do_not_make_new_images_unfamiliar():
    scenes, new = blobs(200, 1).features[0], blobs(500, 1, seed=1).features[0]
    familiar = OODDetector.fit(scenes.repeat(4, 1) + 0.01 * blobs(800, 1, seed=2).features[0])
    own, others = (familiar.ood_score(rows).numpy() > 1 for rows in (new, new + 2))
    assert own.mean() < 0.03 and others.all()
    assert has_drifted(others[:10], familiar) and not has_drifted(np.r_[own, others[:9]], familiar)


def test_more_labels_are_forecast_to_help_only_where_they_can():
    hard, easy = (
        learning_curve(x.folds(Head()), Head(), x.features)
        for x in (blobs(80, 0.5), blobs(80, 0.15))
    )
    assert hard["labels"] == [8, 16, 32, 64] and hard["scores"][-1] > hard["scores"][0]
    assert 3 < hard["gain"] < 15 and easy["gain"] < 0.5
    assert learning_curve(blobs(4, 1).folds(Head()), Head(), blobs(4, 1).features) is None

"""The bounds, on made-up checks whose true rates are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from guess_solo.classify.heads.audit import AuditSample, Stratum, error_rate
from guess_solo.classify.heads.calibration import Calibration
from guess_solo.classify.heads.coverage import Answered, Audit, Partition
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.ood import OODDetector, has_drifted
from guess_solo.classify.heads.sequential import mean_interval
from guess_solo.classify.heads.trust import Trust
from guess_solo.data.classes import Classes

LOOKS = (20, 40, 70, 100, 150, 200, 300, 450, 700)


def checks_of(is_wrong, confidence):
    truth = np.tile([True, False], (len(is_wrong), 1))
    probabilities = np.stack([confidence, 1 - confidence], axis=1)
    return AuditSample(truth, truth ^ np.asarray(is_wrong)[:, None], probabilities, confidence)


def source_of(is_wrong, confidence):
    return Stratum.of_source(checks_of(is_wrong, confidence))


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
        is_wrong, confidence = rng.random(700) < 0.101, rng.random(700)
        sources = (source_of(is_wrong[:n], confidence[:n]) for n in LOOKS)
        misled += any(not source.cut_for_errors(0.1).missing for source in sources)
    assert misled <= 5


def test_the_cut_accepts_nearly_all_that_it_may():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.6, 1, 5000)  # Above 0.8, a tenth are wrong.
    assert (
        0.8
        < source_of(rng.random(5000) > confidence, confidence).cut_for_errors(0.1).threshold
        < 0.87
    )
    tied = source_of(np.arange(400) >= 300, np.ones(400))
    assert tied.cut_for_errors(0.1).threshold == np.inf


@pytest.mark.parametrize(("count", "wrong"), [(0, 0), (30, 0), (100, 2)])
def test_as_many_more_checks_as_it_asks_for_can_be_enough_and_no_fewer(count, wrong):
    def cut(size):
        return source_of(np.arange(size) < wrong, np.full(size, 0.9)).cut_for_errors(0.05)

    missing = cut(count).missing
    assert cut(count + missing) == (0.9, 0) and cut(count + missing - 1) == (np.inf, 1)


def test_a_class_is_found():
    scores, members = np.random.default_rng(0).random(1000), 10**9
    source = source_of(np.zeros(1000, bool), scores)
    assert 0.06 < source.cut_for_misses([0], 0.1, members).threshold < 0.1
    none = source.cut_for_misses([1], 0.05, members)
    few = source_of(np.zeros(9, bool), scores[:9]).cut_for_misses([0], 0.05, members)
    assert few == (-np.inf, none.missing - 9) and 59 <= none.missing < 80


def test_counts_undo_the_bias_of_the_answers():
    rng = np.random.default_rng(0)
    is_rare = rng.random(5400) < 0.05
    said = is_rare | (rng.random(5400) < 0.2)
    truth, chosen = (np.stack([x, ~x], axis=1) for x in (is_rare, said))
    checks = AuditSample(truth[:400], chosen[:400], chosen[:400], np.full(400, 0.9))
    estimate, low, high = Stratum.of_source(checks).count([0], chosen[400:])
    assert low < is_rare[400:].sum() < high < said[400:].sum() / 2 and low < estimate < high

    assert checks.matches_distribution(chosen[400:], np.full(5000, 0.9))
    assert not checks.matches_distribution(chosen[said], np.full(said.sum(), 0.9))
    assert not checks.matches_distribution(chosen[400:], np.full(5000, 0.7))


def test_confirming_the_easy_images_leaves_the_mistakes_among_fewer():
    checks = checks_of(np.arange(200) < 6, np.ones(200))
    easy, hard = (checks_of(np.full(3000, is_wrong), np.ones(3000)) for is_wrong in (False, True))
    plain, rest = error_rate([Stratum.of_source(checks)]), error_rate([Stratum(checks, easy, 1000)])
    assert plain.value == pytest.approx(3) and rest.value == pytest.approx(12)
    assert rest.high > 4 * plain.high and error_rate([Stratum(checks, hard, 1000)]).low == 0
    assert not Stratum.of_source(checks).cut_for_errors(0.1).missing
    assert Stratum(checks, easy, 1000).cut_for_errors(0.1).missing
    assert Stratum(checks, easy, 30).cut_for_errors(0.1) == (np.inf, 30)


def test_a_bound_allows_for_the_luck_of_a_small_rest():
    rng, misled = np.random.default_rng(0), 0
    for _ in range(200):
        is_wrong = rng.permutation(np.arange(130) < 2)
        stratum = Stratum.of_source(checks_of(is_wrong[:110], np.ones(110)), size=20)
        misled += not stratum.cut_for_errors(0.05).missing and is_wrong[110:].mean() > 0.05
    assert misled <= 10


def test_each_batch_counts_by_its_images_and_not_by_its_checks():
    old, new = np.arange(400), np.arange(400, 1200)
    keys = np.r_[old[:150], new[:30]]
    is_wrong = (keys >= 400) & (keys < 406)
    labelled = Answered(keys, np.ones(180, bool), checks_of(is_wrong, np.ones(180)))
    audit = Audit(labelled, Partition.of([old, np.r_[old, new]]))
    everything = audit.coverage(np.arange(1200))
    assert everything.error.value == pytest.approx(20 * 770 / 1020)
    assert audit.coverage(new).error.value == pytest.approx(20) and not audit.has_one_source
    accepted, missing = everything.accepted(0.05, np.ones(1200))
    assert accepted[150:400].all() and not accepted[400:].any() and missing

    assert audit.coverage(old[150:]).checks == 150, "All that is left needs no check among it."
    assert audit.coverage(old[100:300]).checks == 50 and audit.coverage(old[200:]).error is None
    assert audit.coverage(np.arange(2000)).error is None


def test_a_later_draw_goes_on_with_a_folder_whose_labelled_images_have_left():
    partition, labelled = Partition.of([np.arange(100)]), np.r_[:20, 500]
    assert partition.population_for(np.arange(20, 100), labelled).tolist() == [*range(100)]
    assert partition.population_for(np.arange(10, 50), labelled).tolist() == [*range(20, 50)]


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
    return Examples.of(features[None], labels, Classes.of(list("abcd")))


@pytest.mark.parametrize("kind", ["logistic", "ridge"])
def test_no_check_is_scored_by_a_head_that_saw_its_label(kind):
    noise = blobs(36, 100)
    examples = replace(noise, is_check=np.arange(36) >= 4).select(np.arange(36).repeat(2))
    fitted = Head().fit(noise.features, truth := noise.classes.targets(noise.labels))
    assert torch.equal(fitted.predict(noise.features), truth)
    checks = Trust.of_checks(Head(kind), examples).answered
    assert checks.is_check.sum() == 32 and checks.sample.is_wrong.mean() > 0.5


def test_copies_do_not_flatter_the_confidence():
    few, new = blobs(40, 1), blobs(400, 1, seed=1)
    rows = np.arange(40).repeat(4)
    copied = Examples.of(few.features[:, rows], few.labels[rows], few.classes)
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


def test_more_labels_are_forecast_from_checks_alone_and_only_where_they_can_help():
    hard, easy = (
        learning_curve(replace(x, is_check=np.ones(80, bool)), Head())
        for x in (blobs(80, 0.5), blobs(80, 0.15))
    )
    assert len(hard["labels"]) == 4 and hard["scores"][-1] > hard["scores"][0]
    assert 2 < hard["gain"] < 15 and easy["gain"] < 0.5
    assert learning_curve(blobs(80, 0.5), Head()) is None


def test_a_score_does_not_depend_on_the_order_and_leaves_groups_out():
    examples, order = blobs(120, 0.6), np.random.default_rng(0).permutation(120)
    first, second = examples.score(Head()), examples.select(order).score(Head())
    assert first["run"] == pytest.approx(second["run"]) and first["classes"] == second["classes"]

    sites = np.arange(120) // 40
    rotated = torch.stack(
        [x.roll(4 * site) for x, site in zip(blobs(120, 0.1).features[0], sites, strict=True)]
    )
    pooled = replace(examples, features=rotated[None])
    by_site = replace(pooled, groups=sites.astype(str)).score(Head())
    assert pooled.score(Head())["run"]["value"] > 90 > 60 > by_site["run"]["value"]
    assert by_site["by_group"] and [own["images"] for own in by_site["groups"].values()] == [40] * 3
    assert not replace(pooled, groups=pooled.labels.astype(str)).score(Head())["by_group"]

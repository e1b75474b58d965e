import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

from guess_solo.classify.heads import measures, ridge
from guess_solo.classify.heads.head import Head


def blobs(sizes, width, spread=1.0, seed=0):
    """Each class lies one unit along an axis of its own."""
    targets = torch.eye(len(sizes), dtype=torch.bool).repeat_interleave(torch.tensor(sizes), dim=0)
    noise = torch.randn(len(targets), width, generator=torch.Generator().manual_seed(seed))
    return spread * noise + targets.float() @ torch.eye(len(sizes), width), targets


@pytest.mark.parametrize("width", [5, 60])
def test_the_solution_and_the_left_out_scores_are_scikit_learns(width, monkeypatch):
    monkeypatch.setattr(ridge, "GRAM_ROWS", 4)
    monkeypatch.setattr(ridge, "ROWS_AT_ONCE", 8)
    features, targets = blobs([12, 6, 3], width, 0.3)
    weights, rows = ridge.image_weights(targets), torch.arange(3, 21)
    features -= weights @ features / 21
    design = np.c_[features, np.full(21, ridge.BIAS)]
    solution, left_out = ridge._solve(features, targets.float(), weights, rows)

    def theirs(kept):
        model = Ridge(ridge.ALPHA, fit_intercept=False)
        return model.fit(design[kept], targets[kept].double(), weights[kept].numpy())

    np.testing.assert_allclose(solution.T, theirs(np.arange(21)).coef_, atol=1e-4)
    expected = [theirs(np.arange(21) != row).predict(design[[row]])[0] for row in rows.tolist()]
    np.testing.assert_allclose(left_out, expected, atol=2e-3)


def test_the_labels_say_which_group_to_trust():
    def with_noise(seed, count):
        useful, targets = blobs([count] * 4, 8, 0.25, seed)
        noise = torch.randn(len(targets), 24, generator=torch.Generator().manual_seed(seed + 9))
        return torch.cat([noise[:, :12] / 2, useful, noise[:, 12:] / 2], dim=1)[None], targets

    (known, targets), (asked, truth) = with_noise(0, 6), with_noise(1, 100)
    assert ridge.group_shares(known[0], targets, (12, 8, 12))[1] > 0.8
    heads = Head(groups=(12, 8, 12)), Head("ridge")
    ours, equal = (measures.is_right(h.fit(known, targets).answers(asked), truth) for h in heads)
    assert ours.mean() > max(0.9, equal.mean() + 0.08)


def test_one_label_a_class_leans_on_the_networks_own_features():
    known, targets = blobs([1] * 4, 4, 0)
    head = Head(groups=(4, 4)).fit(torch.cat([known, known], dim=1)[None], targets)
    disputed = torch.cat([known, 1.5 * known.roll(1, dims=0)], dim=1)
    assert torch.equal(head.predict(disputed[None]), targets)


@pytest.mark.parametrize("kind", ["ridge", "logistic", "many"])
def test_a_rare_class_is_found_about_as_often_as_a_common_one(kind, monkeypatch):
    monkeypatch.setattr("guess_solo.classify.heads.head.MAX_LOGISTIC", 1)
    (known, targets), (asked, truth) = blobs([600, 30], 4, 0.7), blobs([500, 500], 4, 0.7, seed=1)
    head = Head("auto" if kind == "many" else kind, probe_epochs=20)
    recalls = (head.fit(known[None], targets).predict(asked[None]) & truth).sum(dim=0) / 500
    assert recalls[1] > 0.7 and recalls[0] > 0.4


def test_it_is_about_as_sure_as_it_is_right():
    (known, targets), (asked, truth) = blobs([30] * 5, 40, 0.5), blobs([200] * 5, 40, 0.5, seed=1)
    answers = Head("ridge").fit(known[None], targets).answers(asked[None])
    right = measures.is_right(answers, truth).mean()
    assert 0.5 < right < 0.9 and answers.probabilities.amax(dim=1).mean() == pytest.approx(
        right, abs=0.08
    )


@pytest.mark.parametrize("sizes", [[1, 1], [1, 0, 4], [0, 3]])
@pytest.mark.parametrize("spread", [0.0, 0.05])
def test_the_fewest_labels(sizes, spread):
    features, targets = blobs(sizes, 6, spread)
    assert Head(groups=(3, 3)).fit(features[None], targets).predict(features[None]).equal(targets)
    alike = Head(groups=(3, 3)).fit(0 * features[None], targets).predict_proba(features[None] * 0)
    assert alike.isfinite().all()


@pytest.mark.parametrize("width", [10, 60], ids=["primal", "dual"])
def test_a_left_out_image_may_be_scored_by_other_features(width):
    generator = torch.Generator().manual_seed(0)
    features, changes = torch.randn(2, 30, width, generator=generator)
    features, rows, weights = features - features.mean(dim=0), torch.arange(30), torch.ones(30)
    truth = torch.eye(3).repeat(10, 1)
    _, scores = ridge._solve(features.clone(), truth, weights, rows, changes)

    design, asked = (
        F.pad(x.double(), (0, 1), value=ridge.BIAS) for x in (features, features + changes)
    )
    for row in rows:
        kept = design[rows != row]
        gram = kept.T @ kept + ridge.ALPHA * torch.eye(width + 1)
        solution = torch.linalg.solve(gram, kept.T @ truth[rows != row].double())
        torch.testing.assert_close(scores[row].double(), asked[row] @ solution, atol=1e-3, rtol=0)

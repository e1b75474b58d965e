import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.evaluator import Features
from guess_solo.evaluation import protocols
from guess_solo.evaluation.protocols import fit_probes, knn_logits


@pytest.fixture(scope="module")
def digits():
    vectors, labels = map(torch.tensor, load_digits(return_X_y=True))
    return Features(vectors[:600].float(), labels[:600]), Features(
        vectors[600:].float(), labels[600:]
    )


def probe(train, queries, epochs):
    return fit_probes(train.vectors[None], train.labels, 10, epochs)(queries[None])[0]


def test_probes_trained_together_equal_those_trained_alone(digits):
    train, test = digits
    blocks = [lambda x: x, lambda x: x.sqrt() / 2**30, lambda x: x.flip(1).square()]
    known, queries = (torch.stack([f(split.vectors) for f in blocks]) for split in digits)
    together = fit_probes(known, train.labels, 10, epochs=5)(queries)
    alone = [probe(Features(f(train.vectors), train.labels), f(test.vectors), 5) for f in blocks]
    torch.testing.assert_close(together, torch.stack(alone), rtol=0, atol=1e-4)


def test_the_probe_fits_a_small_set_as_well_as_scikit_learn(digits):
    train, test = digits
    theirs = make_pipeline(StandardScaler(), LogisticRegression()).fit(*train).score(*test)
    ours = probe(train, test.vectors, epochs=500).argmax(dim=1) == test.labels
    assert ours.float().mean() == pytest.approx(theirs, abs=0.02)


def test_the_probe_ignores_scale_and_other_queries(digits):
    train, test = digits
    logits = probe(train, test.vectors, epochs=5)
    scaled = Features(train.vectors / 2**20, train.labels)
    torch.testing.assert_close(probe(scaled, test.vectors[:3] / 2**20, 5), logits[:3])


def test_knn_counts_match_scikit_learn_in_any_chunks(monkeypatch):
    torch.manual_seed(0)
    vectors = torch.randn(260, 8) * torch.rand(260, 1) * 10
    train, queries = Features(vectors[:200], torch.randint(7, (200,))), vectors[200:]
    expected = KNeighborsClassifier(5, metric="cosine").fit(*train).predict_proba(queries)
    for at_once in (10**6, 1400, 1):
        monkeypatch.setattr(protocols, "SIMILARITIES_AT_ONCE", at_once)
        shares = knn_logits(*train, queries, 7, k=5).softmax(dim=1)
        torch.testing.assert_close(shares, torch.tensor(expected), rtol=0, atol=1e-5)


def test_knn_orders_equal_counts_by_the_nearest_member():
    angles = torch.tensor([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])
    labels = torch.tensor([3, 5, 2, 2, 5, 4, 1])  # Class 0 has no member.
    train = Features(torch.stack([angles.cos(), angles.sin()], dim=1), labels)
    logits = knn_logits(*train, torch.tensor([[1.0, 0.0]]), 6, k=5)
    assert logits.argsort(descending=True).tolist() == [[5, 2, 3, 4, 1, 0]]


def test_knn_takes_fewer_images_than_k():
    train = Features(torch.eye(2), torch.tensor([1, 0]))
    assert knn_logits(*train, torch.eye(2), 2, k=5).argmax(dim=1).tolist() == [1, 0]

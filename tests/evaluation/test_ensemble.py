"""`evaluate_ensemble`, on modules and loaders that know nothing of this package."""

import copy

import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from torch import nn
from torch.utils.data import DataLoader

import guess_solo
from guess_solo.errors import InputError
from guess_solo.evaluation import evaluate_ensemble
from tests.helpers import same

DIGITS = load_digits()
IMAGES, LABELS = torch.tensor(DIGITS.images / 16).float()[:, None], DIGITS.target


def loaders(labels=LABELS, **options):
    items = list(zip(IMAGES, labels, strict=True))
    return DataLoader(items[:400], 64, **options), DataLoader(items[400:700], 64, **options)


def networks():
    torch.manual_seed(0)
    maps = nn.Sequential(nn.Conv2d(1, 2, 3, stride=2), nn.BatchNorm2d(2), nn.Dropout())
    return [nn.Flatten(), maps, nn.Sequential(nn.Flatten(), nn.Linear(64, 5))]


def test_modules_of_any_width_are_scored_on_shuffled_loaders_and_left_alone():
    backbones = networks()
    backbones[1][2].eval()
    before = copy.deepcopy(backbones[1].state_dict())
    with torch.inference_mode():
        scores = evaluate_ensemble(backbones, *loaders(shuffle=True), probe_epochs=20, knn_k=1)
    assert same(backbones[1].state_dict(), before)
    assert [layer.training for layer in backbones[1]] == [True, True, False]

    for backbone, score in zip(backbones, scores["knn"]["blocks"], strict=True):
        features = backbone.eval()(IMAGES).flatten(1).detach()
        knn = KNeighborsClassifier(1, metric="cosine").fit(features[:400], LABELS[:400])
        assert score == pytest.approx(100 * knn.score(features[400:700], LABELS[400:700]))
    assert scores["linear"]["vote"] > min(scores["linear"]["blocks"])


def test_a_runs_blocks_get_the_runs_figures(trained):
    model = guess_solo.load(trained, ["data.dataset=digits"])
    inputs = [
        model.preprocess((image * 255 / 16).round().astype("uint8")) for image in DIGITS.images
    ]
    items = list(zip(inputs, LABELS, strict=True))
    splits = DataLoader(items[:1200], 256), DataLoader(items[1200:], 256)
    scores, report = evaluate_ensemble(model.backbones, *splits, probe_epochs=10), model.evaluate()
    torch.testing.assert_close(scores, {"linear": report["linear"], "knn": report["knn"]})


@pytest.mark.parametrize(
    "labels",
    [LABELS * 7 + 100, LABELS[:, None], LABELS.astype(float), [f"digit {k}" for k in LABELS]],
)
def test_labels_may_be_any_whole_numbers_or_names(labels):
    lone = networks()[2]  # A Sequential is one backbone, though it can be iterated over.
    expected = evaluate_ensemble([lone], *loaders(), probe_epochs=2)
    assert evaluate_ensemble(lone, *loaders(labels), probe_epochs=2) == expected


def test_images_without_a_label_are_left_out():
    train, test = loaders()
    unlabelled = (IMAGES[-9:], torch.full((9,), -1))
    scores = evaluate_ensemble(
        networks(), [*train, unlabelled], [unlabelled, *test], probe_epochs=2
    )
    assert scores == evaluate_ensemble(networks(), train, test, probe_epochs=2)


@pytest.mark.parametrize(
    ("backbones", "test", "message"),
    [
        ([], [], "one torch module or more"),
        (["a.ckpt"], [], "one torch module or more"),
        ([nn.Flatten()], [], "test_loader gave no labelled image"),
        ([nn.Flatten()], [IMAGES[:4]], r"must be \(images, labels\)"),
        ([nn.Flatten()], [(IMAGES[:4], torch.eye(4))], "each image one label"),
        ([nn.Flatten()], [(IMAGES[:1], [0.5])], "each image one label"),
        ([nn.Flatten()], [(IMAGES[:1], [10])], r"train_loader lacks: \[10\]"),
        ([nn.Flatten()], [(IMAGES[:1] / 0, [1])], "backbone 0 are not finite"),
        ([nn.Flatten(), nn.Flatten(0)], [], "Backbone 1 must return"),
    ],
)
def test_refusals(backbones, test, message):
    with pytest.raises(InputError, match=message):
        evaluate_ensemble(backbones, loaders()[0], test)

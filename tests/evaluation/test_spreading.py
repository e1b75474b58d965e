import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from guess_solo.evaluation.features import Features
from guess_solo.evaluation.logistic import fit_logistic
from guess_solo.evaluation.spreading import is_worth_spreading, spread_labels

PIXELS, LABELS = map(torch.from_numpy, load_digits(return_X_y=True))
PIXELS = PIXELS.float()
ONE_EACH = Features(PIXELS[:10], LABELS[:10])


def test_one_label_a_digit_goes_further_with_unlabelled_ones():
    def accuracy(pool):
        fitted = fit_logistic(Features(PIXELS[None, :10], LABELS[:10]), 10, pools=[pool])
        return (fitted(PIXELS[None, 1200:])[0].argmax(dim=1) == LABELS[1200:]).float().mean()

    assert accuracy(PIXELS[:1200]) > accuracy(None) + 0.1


def test_only_classes_with_a_label_are_spread_and_only_to_half():
    known = Features(PIXELS[[1, 7]], LABELS[[1, 7]])
    spread = spread_labels(known, PIXELS[10:600])
    assert set(spread.labels.tolist()) == {1, 7} and 6 < len(spread.labels) <= 6 + 590 // 2


def test_many_labels_or_strange_ones_are_not_spread():
    assert is_worth_spreading(ONE_EACH, PIXELS)
    assert not is_worth_spreading(Features(PIXELS[:200], LABELS[:200]), PIXELS)
    assert not is_worth_spreading(Features(F.pad(PIXELS[:10], (3, -3)), LABELS[:10]), PIXELS)

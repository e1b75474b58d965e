import math

import pytest
import torch

from guess_solo.evaluation.scores import score_uncertainty
from guess_solo.evaluation.vote import entropy


def logits(*blocks):
    """From each block's probabilities of class 0."""
    first = torch.tensor(blocks)
    return torch.stack([first, 1 - first], dim=2).log()


def test_a_case_worked_out_on_paper():
    # Block 0 is right at 0.9, 0.9 and 0.7, and wrong at 0.7 and 0.55. Its bins miss by 0.1, 0.2
    # and 0.55. Of the 6 pairs of a mistake and a hit, entropy orders 5 and ties 1.
    blocks = logits([0.9, 0.9, 0.7, 0.7, 0.55], [0.9, 0.9, 0.7, 0.1, 0.05])
    scores = score_uncertainty(blocks, torch.tensor([0, 0, 0, 1, 1]))
    assert scores["calibration_error"]["blocks"][0] == pytest.approx(100 * 1.15 / 5, abs=1e-3)
    assert scores["auroc"]["blocks"][0] == pytest.approx(100 * 5.5 / 6)
    # The vote is always right, with confidences of 0.9, 0.9, 0.7, 0.6 and 0.7.
    assert scores["calibration_error"]["vote"] == pytest.approx(100 * 1.2 / 5, abs=1e-3)
    assert scores["auroc"]["vote"] is None


def test_entropy_is_in_nats():
    assert entropy(torch.tensor([[0.5, 0.5], [1, 0]])).tolist() == pytest.approx([math.log(2), 0])

"""The chance that an answer is right, learnt from answers whose truth is known."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from guess_solo.classify.heads.head import Answers

USUAL = (1.0, 0.2)
"""The prior's slope and shift. A fold's head lacks some labels, so it understates the whole
head."""
FIRMNESS = (10.0, 4.0)
"""The precisions of the normal prior around `USUAL`."""
MIN_SLOPE = 0.1
STEPS = 500
TINY = 1e-6


class Calibration(NamedTuple):
    """Platt's scaling of the log odds that a head gives its own answer."""

    slope: float = 1
    shift: float = 0

    @classmethod
    def fit(cls, answers: Answers, is_right: Tensor) -> Self:
        """Fit it to the answers of heads that have not seen these images' labels."""
        if not len(is_right):
            return cls()
        odds = _log_odds(answers).double()
        design = torch.stack([odds, torch.ones_like(odds)], dim=1)
        usual, firmness = torch.tensor([USUAL, FIRMNESS]).double()
        # A quarter bounds the curvature, so these steps cannot overshoot as Newton's can.
        weights, curvature = usual, design.T @ design / 4 + firmness.diag()
        for _ in range(STEPS):
            errors = (design @ weights).sigmoid() - is_right.double()
            gradient = design.T @ errors + firmness * (weights - usual)
            weights = weights - torch.linalg.solve(curvature, gradient)
        return cls(max(MIN_SLOPE, float(weights[0])), float(weights[1]))

    def __call__(self, answers: Answers) -> Tensor:
        """The chance that each of N answers is right, with all of its labels."""
        return (self.slope * _log_odds(answers) + self.shift).sigmoid()


def _log_odds(answers: Answers) -> Tensor:
    belief = answers.belief.clamp(TINY, 1 - TINY)
    return belief.log() - (1 - belief).log()

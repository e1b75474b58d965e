"""Platt scaling: the chance that an answer is right, learnt from out-of-fold answers."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from guess_solo.classify.heads.head import Answers

PRIOR_MEAN = (1.0, 0.2)
"""Of a normal prior on the slope and the shift. The shift is positive because a fold's head lacks
some labels, and so is a little worse than the whole head."""
PRIOR_PRECISION = (10.0, 4.0)
MIN_SLOPE = 0.1
STEPS = 500
EPSILON = 1e-6


class Calibration(NamedTuple):
    """Platt scaling of the log odds that a head gives its own answer."""

    slope: float = 1
    shift: float = 0

    @classmethod
    def fit(cls, answers: Answers, is_right: Tensor) -> Self:
        """Fit a logistic regression from out-of-fold `answers` to whether each `is_right`."""
        if not len(is_right):
            return cls()
        odds = _log_odds(answers).double()
        design = torch.stack([odds, torch.ones_like(odds)], dim=1)
        prior_mean = torch.tensor(PRIOR_MEAN).double()
        precision = torch.tensor(PRIOR_PRECISION).double()
        # A quarter bounds the curvature, so these steps cannot overshoot as Newton's can.
        curvature = design.T @ design / 4 + precision.diag()
        weights = prior_mean
        for _ in range(STEPS):
            errors = (design @ weights).sigmoid() - is_right.double()
            gradient = design.T @ errors + precision * (weights - prior_mean)
            weights = weights - torch.linalg.solve(curvature, gradient)
        slope, shift = weights.tolist()
        return cls(max(MIN_SLOPE, slope), shift)

    def __call__(self, answers: Answers) -> Tensor:
        """The chance that each of N answers is right, with all of its labels."""
        return (self.slope * _log_odds(answers) + self.shift).sigmoid()


def _log_odds(answers: Answers) -> Tensor:
    belief = answers.belief.clamp(EPSILON, 1 - EPSILON)
    return belief.log() - (1 - belief).log()

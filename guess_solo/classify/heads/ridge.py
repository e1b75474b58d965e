"""A class-weighted ridge classifier, which learns a weight for each group of features.

Its leave-one-out scores, which ridge regression gives in closed form, set the temperature.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.evaluation.protocols import Linear

ALPHA = 0.1
"""The ridge penalty, for features whose RMS length is 1."""
BIAS = 10
"""The value of a constant feature. It is large, so that the intercept is hardly damped."""
IMBALANCE_EXPONENT = 0.4
"""Scores rise with a class's number of labels, so they are divided by this power of it."""
FIRST_GROUP_SHARE = 0.35
"""The weight reserved for the first group, the network's own features, at one label a class.

So few labels cannot show which group is useful. It falls with the square of the labels a class.
"""
MAX_EVIDENCE_ROWS, EVIDENCE_STEPS = 500, 8
MAX_LEAVE_ONE_OUT = 2000
PRIOR_INVERSE_TEMPERATURE = 10.0
THRESHOLD_POSITION = 0.65
"""With several labels, a class's threshold lies this far from its negatives to its positives."""
PRIOR_POSITIVE_SCORE = 0.8
"""The score assumed for an image's own class, until that class has a few labels."""


class RidgeFit(NamedTuple):
    linear: Linear
    left_out: Tensor
    """Each image's leave-one-out logits, if there are at most `MAX_LEAVE_ONE_OUT` images."""


def fit_ridge(
    features: Tensor, targets: Tensor, groups: Sequence[int], is_multilabel: bool
) -> RidgeFit:
    """Fit one block's classifier.

    Args:
        features: N x D.
        targets: N x classes truth values. Each class needs an image.
        groups: The widths of the groups that the D features fall into, if any.
        is_multilabel: Whether each logit is the log odds of its class alone.
    """
    truth = targets.float()
    weights = image_weights(targets)
    mean = weights @ features / len(features)
    centred = features - mean
    rms_length = (weights @ centred.square().sum(dim=1) / len(features)).sqrt().clamp(min=1e-12)
    scale = torch.ones(features.shape[1]) / rms_length
    if len(groups) > 1:
        reserved = FIRST_GROUP_SHARE * min(1, targets.shape[1] / len(targets)) ** 2
        shares = (1 - reserved) * group_shares(centred, targets, groups)
        shares[0] += reserved
        scale *= (len(groups) * shares).sqrt().repeat_interleave(torch.tensor(groups))
    solution, rows, loo_scores = _solve(centred.mul_(scale), truth, weights)

    # A logit is (score - shift) * factor.
    counts = truth.sum(dim=0)
    if is_multilabel:
        factor = torch.ones_like(counts)
        shift = _thresholds(loo_scores, truth[rows])
    else:
        factor = (counts / counts.mean()) ** -IMBALANCE_EXPONENT
        shift = torch.zeros_like(counts)
    adjusted = (loo_scores - shift) * factor
    inverse_temperature = _fit_inverse_temperature(adjusted, truth[rows], counts, is_multilabel)
    factor *= inverse_temperature
    weight = solution[:-1].T * scale
    bias = BIAS * solution[-1] - shift
    linear = Linear(
        mean=mean[None],
        deviation=torch.ones_like(mean)[None],
        weight=weight * factor[:, None],
        bias=(bias * factor)[:, None],
    )
    return RidgeFit(linear, inverse_temperature * adjusted[rows.argsort()])


def image_weights(targets: Tensor) -> Tensor:
    """Class-balancing weights with a mean of 1, from N x classes truth values."""
    truth = targets.float()
    weights = truth @ truth.sum(dim=0).clamp(min=1).reciprocal() / truth.sum(dim=1)
    return weights / weights.mean()


def weighted_sample(weights: Tensor, count: int) -> Tensor:
    """At most `count` rows, drawn by their `weights` without replacement, the same on each call."""
    generator = torch.Generator().manual_seed(0)
    return weights.multinomial(min(len(weights), count), generator=generator)


def group_shares(features: Tensor, targets: Tensor, groups: Sequence[int]) -> Tensor:
    """Weights for the groups' linear kernels, which add up to 1, by evidence maximisation.

    They maximise a Gaussian process's marginal likelihood of the labels. The steps are MacKay's
    (1992), with a prior of equal shares that counts as one observation.
    """
    rows = weighted_sample(image_weights(targets), MAX_EVIDENCE_ROWS)
    count = len(rows)
    sample, truth = features[rows], targets[rows].double()
    sample = sample - sample.mean(dim=0)
    truth = truth - truth.mean(dim=0)
    kernels = torch.stack([part @ part.T for part in sample.split(list(groups), dim=1)]).double()
    equal = torch.full((len(groups),), 1 / len(groups)).double()
    if not truth.any() or not kernels.any():
        return equal.float()

    kernels *= len(groups) * count / kernels.diagonal(dim1=1, dim2=2).sum()
    outputs = max(1, int(truth.any(dim=0).sum()) - 1)
    shares = equal
    for _ in range(EVIDENCE_STEPS):
        covariance = torch.tensordot(shares, kernels, 1) + 1 + ALPHA * torch.eye(count)
        inverse = covariance.inverse()
        duals = inverse @ truth
        variance = (truth * duals).sum() / (count * outputs)
        explained = shares.square() * (kernels @ duals * duals).sum(dim=(1, 2)) / variance
        degrees_of_freedom = outputs * shares * (kernels * inverse).sum(dim=(1, 2))
        shares = F.normalize((explained + equal) / (degrees_of_freedom + 1), p=1, dim=0)
    return shares.float()


def _solve(features: Tensor, truth: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Weighted ridge regression, in the dual if there are no more images than coefficients.

    Returns the (D + 1) x classes coefficients, a sample of rows, and their leave-one-out scores.
    """
    root_weights = weights.sqrt()[:, None]
    design = F.pad(features, (0, 1), value=BIAS).mul_(root_weights)
    response = (truth * root_weights).double()
    rows = weighted_sample(weights, MAX_LEAVE_ONE_OUT)

    if len(design) <= design.shape[1]:
        # The large constant column is added in doubles, or it would drown the others.
        varying, constant = design[:, :-1], root_weights.double()
        gram = (varying @ varying.T).double().addmm_(constant, constant.T, alpha=BIAS**2)
        cholesky = _penalised_cholesky(gram)
        duals = torch.cholesky_solve(response, cholesky)
        solution = torch.cat([varying.T @ duals.float(), (BIAS * constant.T @ duals).float()])
        one_minus_leverage = ALPHA * _inverse_form(cholesky, F.one_hot(rows, len(design)))
    else:
        gram = torch.zeros(design.shape[1], design.shape[1], dtype=torch.double)
        for chunk in design.split(4096):
            gram += chunk.double().T @ chunk.double()
        cholesky = _penalised_cholesky(gram)
        solution = torch.cholesky_solve((design.T @ response.float()).double(), cholesky).float()
        one_minus_leverage = 1 - _inverse_form(cholesky, design[rows])

    residuals = response[rows] - design[rows] @ solution
    loo_errors = residuals / (root_weights[rows] * one_minus_leverage[:, None])
    return solution, rows, truth[rows] - loo_errors.float()


def _penalised_cholesky(gram: Tensor) -> Tensor:
    gram.diagonal().add_(ALPHA)
    return torch.linalg.cholesky(gram)


def _inverse_form(cholesky: Tensor, vectors: Tensor) -> Tensor:
    """`v @ A.inverse() @ v` for each row `v` of `vectors`, given the Cholesky factor of `A`."""
    solved = torch.linalg.solve_triangular(cholesky, vectors.T.double(), upper=False)
    return solved.square().sum(dim=0)


def _thresholds(scores: Tensor, truth: Tensor) -> Tensor:
    """A threshold for each class, between the mean scores of its positives and its negatives.

    Each mean has a prior that counts as two images.
    """
    positives = ((scores * truth).sum(dim=0) + 2 * PRIOR_POSITIVE_SCORE) / (truth.sum(dim=0) + 2)
    negatives = (scores * (1 - truth)).sum(dim=0) / ((1 - truth).sum(dim=0) + 2)
    return negatives + THRESHOLD_POSITION * (positives - negatives)


def _fit_inverse_temperature(
    scores: Tensor, truth: Tensor, counts: Tensor, is_multilabel: bool
) -> float:
    """Temperature scaling of leave-one-out `scores`, by grid search with a log-normal prior.

    The only image of a class is skipped, since without it there is no such class.
    """
    is_usable = truth @ (counts < 2).float() == 0
    scores, truth = scores[is_usable], truth[is_usable]
    weights = image_weights(truth)

    def loss(logits: Tensor) -> Tensor:
        if is_multilabel:
            return F.binary_cross_entropy_with_logits(logits, truth, reduction="sum")
        return weights @ F.cross_entropy(logits, truth, reduction="none")

    log_ratios = torch.linspace(-2.5, 2, 46)
    candidates = PRIOR_INVERSE_TEMPERATURE * log_ratios.exp()
    losses = torch.stack([loss(candidate * scores) for candidate in candidates])
    prior_losses = 2 * log_ratios.square()
    return float(candidates[(losses + prior_losses).argmin()])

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
MAX_TEMPERATURE_ROWS = 2000
ROWS_AT_ONCE, GRAM_ROWS = 4096, 256
PRIOR_INVERSE_TEMPERATURE = 10.0
THRESHOLD_POSITION = 0.65
"""With several labels, a class's threshold lies this far from its negatives to its positives."""
PRIOR_POSITIVE_SCORE = 0.8
"""The score assumed for an image's own class, until that class has a few labels."""


class RidgeFit(NamedTuple):
    linear: Linear
    left_out: Tensor
    """Each image's leave-one-out logits, if all were to be left out."""


def fit_ridge(
    features: Tensor,
    targets: Tensor,
    groups: Sequence[int],
    is_multilabel: bool,
    leaves_all_out: bool = False,
    when_new: Tensor | None = None,
) -> RidgeFit:
    """Fit one block's classifier.

    Args:
        features: N x D.
        targets: N x classes truth values. Each class needs an image.
        groups: The widths of the groups that the D features fall into, if any.
        is_multilabel: Whether each logit is the log odds of its class alone.
        leaves_all_out: Whether to leave out every image in turn, or only enough to calibrate.
        when_new: The N x D features by which images are scored when left out, if those differ.
    """
    truth = targets.float()
    weights = image_weights(targets)
    mean = weights @ features / len(features)
    centred = features - mean
    rms_length = (weights @ centred.norm(dim=1).square() / len(features)).sqrt().clamp(min=1e-12)
    scale = torch.ones(features.shape[1]) / rms_length
    if len(groups) > 1:
        reserved = FIRST_GROUP_SHARE * min(1, targets.shape[1] / len(targets)) ** 2
        shares = (1 - reserved) * group_shares(centred, targets, groups)
        shares[0] += reserved
        scale *= (len(groups) * shares).sqrt().repeat_interleave(torch.tensor(groups))
    sample = weighted_sample(weights, MAX_TEMPERATURE_ROWS)
    rows = torch.arange(len(features)) if leaves_all_out else sample
    changes = None if when_new is None else (when_new[rows] - features[rows]) * scale
    solution, loo_scores = _solve(centred.mul_(scale), truth, weights, rows, changes)
    sampled_scores = loo_scores[sample] if leaves_all_out else loo_scores

    # A logit is (score - shift) * factor.
    counts = truth.sum(dim=0)
    if is_multilabel:
        factor = torch.ones_like(counts)
        shift = _thresholds(sampled_scores, truth[sample])
    else:
        factor = (counts / counts.mean()) ** -IMBALANCE_EXPONENT
        shift = torch.zeros_like(counts)
    adjusted = (sampled_scores - shift) * factor
    factor *= _fit_inverse_temperature(adjusted, truth[sample], counts, is_multilabel)
    weight = solution[:-1].T * scale
    bias = BIAS * solution[-1] - shift
    linear = Linear(
        mean=mean[None],
        deviation=torch.ones_like(mean)[None],
        weight=weight * factor[:, None],
        bias=(bias * factor)[:, None],
    )
    return RidgeFit(linear, (loo_scores - shift) * factor)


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
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        duals = inverse @ truth
        variance = (truth * duals).sum() / (count * outputs)
        explained = shares.square() * (kernels @ duals * duals).sum(dim=(1, 2)) / variance
        degrees_of_freedom = outputs * shares * (kernels.flatten(1) @ inverse.flatten())
        shares = F.normalize((explained + equal) / (degrees_of_freedom + 1), p=1, dim=0)
    return shares.float()


def _solve(
    features: Tensor, truth: Tensor, weights: Tensor, rows: Tensor, changes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Weighted ridge regression, in the dual if there are no more images than features.

    The `features` have a weighted mean of zero, and are overwritten. Returns the (D + 1) x classes
    coefficients, and the leave-one-out scores of the `rows`, with any `changes` to their features.
    """
    root_weights = weights.sqrt()[:, None]
    design, response = features.mul_(root_weights), truth * root_weights
    if is_dual := len(design) <= design.shape[1]:
        # The large constant column is added in doubles, or it would drown the others.
        constant = BIAS * root_weights.double()
        cholesky = _penalised_cholesky(_lower_gram(design).double().addmm_(constant, constant.T))
        duals = torch.cholesky_solve(response.double(), cholesky)
        solution = torch.cat([design.T @ duals.float(), (constant.T @ duals).float()])
        inverse = torch.cholesky_inverse(cholesky.float())
        loo_errors = duals[rows].float() / inverse.diagonal()[rows, None]
    else:
        gram = torch.zeros(design.shape[1], design.shape[1], dtype=torch.double)
        for chunk in design.split(ROWS_AT_ONCE):
            gram += _lower_gram(chunk.T)
        cholesky = _penalised_cholesky(gram)
        slopes = torch.cholesky_solve((design.T @ response).double(), cholesky).float()
        # The constant column is orthogonal to centred features, so it is fitted by itself.
        constant = BIAS * root_weights
        length = constant.square().sum() + ALPHA
        solution = torch.cat([slopes, constant.T @ response / length])
        residuals = response - design @ slopes - constant * solution[-1]
        leverage = _inverse_form(cholesky.float(), design, rows) + constant[rows].square() / length
        loo_errors = residuals[rows] / (1 - leverage)
    loo_scores = truth[rows] - loo_errors / root_weights[rows]
    if changes is None:
        return solution, loo_scores

    # Leaving a row out moves the slopes by its influence times its error (Sherman and Morrison).
    if is_dual:
        influence = inverse[rows] @ design
    else:
        influence = torch.cholesky_solve(design[rows].T, cholesky.float()).T
    along_changes = (influence * changes).sum(dim=1, keepdim=True)
    return solution, loo_scores + changes @ solution[:-1] - along_changes * loo_errors


def _lower_gram(rows: Tensor) -> Tensor:
    """`rows @ rows.T` on and below the diagonal, which is all that a factorisation reads."""
    gram = torch.zeros(len(rows), len(rows))
    for start in range(0, len(rows), GRAM_ROWS):
        end = start + GRAM_ROWS
        gram[start:end, :end] = rows[start:end] @ rows[:end].T
    return gram


def _penalised_cholesky(gram: Tensor) -> Tensor:
    gram.diagonal().add_(ALPHA)
    return torch.linalg.cholesky(gram)


def _inverse_form(cholesky: Tensor, vectors: Tensor, rows: Tensor) -> Tensor:
    """A column of `v @ A.inverse() @ v` for these `rows` of `vectors`, by `A`'s Cholesky factor."""
    lengths = [
        torch.linalg.solve_triangular(cholesky, vectors[some].T, upper=False).norm(dim=0)
        for some in rows.split(ROWS_AT_ONCE)
    ]
    return torch.cat(lengths).square()[:, None]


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
    weights, labels = image_weights(truth), truth.argmax(dim=1)

    def loss(logits: Tensor) -> Tensor:
        if is_multilabel:
            return F.binary_cross_entropy_with_logits(logits, truth, reduction="sum")
        return weights @ F.cross_entropy(logits, labels, reduction="none")

    log_ratios = torch.linspace(-2.5, 2, 46)
    candidates = PRIOR_INVERSE_TEMPERATURE * log_ratios.exp()
    losses = torch.stack([loss(candidate * scores) for candidate in candidates])
    prior_losses = 2 * log_ratios.square()
    return float(candidates[(losses + prior_losses).argmin()])

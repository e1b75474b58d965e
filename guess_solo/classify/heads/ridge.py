"""Ridge regression that learns from the labels how far to trust each group of features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.evaluation.protocols import Linear

ALPHA = 0.1
"""The ridge penalty, for features whose RMS length is 1."""
BIAS = 10
"""The value of a constant feature. It is large, so that the intercept is hardly damped."""
EVENING = 0.4
"""Scores rise with a class's number of labels, so they are divided by this power of it."""
CAUTION = 0.35
"""With one label a class, which cannot show what to trust, this share is kept for the first group.

That is the network's own features. The share falls with the square of the labels a class.
"""
MAX_WEIGHED, WEIGHING_STEPS = 500, 8
MAX_LEFT_OUT = 2000
USUAL_SHARPNESS = 10.0
MARGIN = 0.65
"""With several labels, a class is taken from this far up between its usual two scores."""
USUAL_SCORE = 0.8
"""The score assumed for an image's own class, until that class has a few labels."""


def fit_ridge(features: Tensor, targets: Tensor, groups: Sequence[int], several: bool) -> Linear:
    """One block's classifier, from N x D `features` and N x classes truth values.

    Each class needs an image. With `several`, each logit is the log odds of its class alone.
    """
    truth, weights = targets.float(), image_weights(targets)
    mean = weights @ features / len(features)
    centred = features - mean
    length = (weights @ centred.square().sum(dim=1) / len(features)).sqrt().clamp(min=1e-12)
    scale = torch.ones(features.shape[1]) / length
    if len(groups) > 1:
        kept = CAUTION * min(1, targets.shape[1] / len(targets)) ** 2
        trust = (1 - kept) * group_shares(centred, targets, groups)
        trust[0] += kept
        scale *= (len(groups) * trust).sqrt().repeat_interleave(torch.tensor(groups))
    solution, rows, left_out = _solve(centred.mul_(scale), truth, weights)

    counts = truth.sum(dim=0)
    if several:
        factor, shift = torch.ones_like(counts), _thresholds(left_out, truth[rows])
    else:
        factor, shift = (counts / counts.mean()) ** -EVENING, torch.zeros_like(counts)
    factor *= _sharpness((left_out - shift) * factor, truth[rows], counts, several)
    weight, bias = solution[:-1].T * scale, BIAS * solution[-1] - shift
    ones = torch.ones_like(mean)
    return Linear(mean[None], ones[None], weight * factor[:, None], (bias * factor)[:, None])


def image_weights(targets: Tensor) -> Tensor:
    """N weights, whose mean is 1, under which all classes count alike."""
    truth = targets.float()
    weights = truth @ truth.sum(dim=0).clamp(min=1).reciprocal() / truth.sum(dim=1)
    return weights / weights.mean()


def group_shares(features: Tensor, targets: Tensor, groups: Sequence[int]) -> Tensor:
    """The groups' shares, which add up to 1, under which a Gaussian process best fits the labels.

    The steps are MacKay's (1992), with a prior of equal shares that counts as one observation.
    """
    count, generator = min(len(features), MAX_WEIGHED), torch.Generator().manual_seed(0)
    rows = image_weights(targets).multinomial(count, generator=generator)
    sample, truth = (x - x.mean(dim=0) for x in (features[rows], targets[rows].double()))
    kernels = torch.stack([part @ part.T for part in sample.split(list(groups), dim=1)]).double()
    trust = equal = torch.full((len(groups),), 1 / len(groups)).double()
    if not truth.any() or not kernels.any():
        return equal.float()
    kernels *= len(groups) * count / kernels.diagonal(dim1=1, dim2=2).sum()
    outputs = max(1, int(truth.any(dim=0).sum()) - 1)
    for _ in range(WEIGHING_STEPS):
        inverse = (torch.tensordot(trust, kernels, 1) + 1 + ALPHA * torch.eye(count)).inverse()
        duals = inverse @ truth
        variance = (truth * duals).sum() / (count * outputs)
        explained = trust.square() * (kernels @ duals * duals).sum(dim=(1, 2)) / variance
        freedom = outputs * trust * (kernels * inverse).sum(dim=(1, 2))
        trust = F.normalize((explained + equal) / (freedom + 1), p=1, dim=0)
    return trust.float()


def _solve(features: Tensor, truth: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (D + 1) x classes solution, some rows, and the scores that each would get if left out."""
    root = weights.sqrt()[:, None]
    design, wanted = F.pad(features, (0, 1), value=BIAS).mul_(root), (truth * root).double()
    generator = torch.Generator().manual_seed(0)
    rows = weights.multinomial(min(len(weights), MAX_LEFT_OUT), generator=generator)

    # The system is of the images or of the features, whichever are fewer.
    is_dual = len(design) <= design.shape[1]
    if is_dual:
        varying = design[:, :-1]
        gram = (varying @ varying.T).double().addmm_(root.double(), root.double().T, alpha=BIAS**2)
    else:
        gram = sum(part.double().T @ part.double() for part in design.split(4096))  # type: ignore[assignment]
    gram.diagonal().add_(ALPHA)
    factor = torch.linalg.cholesky(gram)
    if is_dual:
        duals = torch.cholesky_solve(wanted, factor)
        solution = torch.cat([varying.T @ duals.float(), (BIAS * root.double().T @ duals).float()])
        probes = F.one_hot(rows, len(design)).T.double()
    else:
        solution = torch.cholesky_solve((design.T @ wanted.float()).double(), factor).float()
        probes = design[rows].T.double()
    lengths = torch.linalg.solve_triangular(factor, probes, upper=False).square().sum(dim=0)
    slack = ALPHA * lengths if is_dual else 1 - lengths  # One less each image's leverage.
    errors = (wanted[rows] - design[rows] @ solution) / (root[rows] * slack[:, None])
    return solution, rows, truth[rows] - errors.float()


def _thresholds(scores: Tensor, truth: Tensor) -> Tensor:
    """A threshold for each class, between its mean scores on its own and on other images."""
    shown = ((scores * truth).sum(dim=0) + 2 * USUAL_SCORE) / (truth.sum(dim=0) + 2)
    others = (scores * (1 - truth)).sum(dim=0) / ((1 - truth).sum(dim=0) + 2)
    return others + MARGIN * (shown - others)


def _sharpness(scores: Tensor, truth: Tensor, counts: Tensor, several: bool) -> float:
    """The factor that makes the best logits of left-out scores, near the usual one if few tell.

    The only image of a class tells nothing, since without it there is no such class.
    """
    tells = truth @ (counts < 2).float() == 0
    scores, truth = scores[tells], truth[tells]
    steps = torch.linspace(-2.5, 2, 46)
    factors, weights = USUAL_SHARPNESS * steps.exp(), image_weights(truth)

    def loss(logits: Tensor) -> Tensor:
        if several:
            return F.binary_cross_entropy_with_logits(logits, truth, reduction="sum")
        return weights @ F.cross_entropy(logits, truth, reduction="none")

    losses = torch.stack([loss(factor * scores) for factor in factors])
    return float(factors[(losses + 2 * steps.square()).argmin()])

"""Which images to label next: those that stand for many others, of which we are unsure.

It is greedy covering, weighted by doubt, as in Uncertainty Herding (arXiv 2412.20644).
"""

import torch
from torch import Tensor

from guess_solo.evaluation.features import Features
from guess_solo.evaluation.logistic import fit_logistic
from guess_solo.evaluation.neighbours import nearest, sample_of

CONSIDERED = 6000
"""Of more unlabelled images, a random part is."""
SHARPNESS = 3
RECOUNTED_AT_ONCE = 32


def choose(rows: Tensor, labels: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    """Their indices, the most useful first, and what each adds. No label is -1."""
    unlabelled, known = (
        torch.nonzero(labels < 0)[:, 0],
        Features(rows[labels >= 0], labels[labels >= 0]),
    )
    chosen: list[tuple[Tensor, Tensor]] = []
    # A budget beyond the part that is considered takes the next part, and so on.
    for part in sample_of(unlabelled, len(unlabelled), seed=len(known.labels)).split(CONSIDERED):
        count = min(budget - CONSIDERED * len(chosen), len(part))
        if count > 0:
            order, gains = _cover(rows[part], known, count)
            chosen.append((part[order], gains))
    if not chosen:
        return unlabelled, torch.empty(0)
    indices, gains = map(torch.cat, zip(*chosen, strict=True))
    gains, best = gains.sort(descending=True, stable=True)
    return indices[best], gains


def probabilities(known: Features, queries: Tensor) -> Tensor:
    fitted = fit_logistic(Features(known.vectors[None], known.labels), int(known.labels.max()) + 1)
    return fitted(queries[None])[0].softmax(dim=1)


def _cover(rows: Tensor, known: Features, count: int) -> tuple[list[int], Tensor]:
    likeness, weights = _likeness(rows @ rows.T), torch.ones(len(rows))
    covered = torch.zeros(len(rows))
    if len(known.labels):
        covered = _likeness(nearest(rows, known.vectors, 1).cosines[:, 0])
    if len(known.labels.unique()) > 1:
        first, second = probabilities(known, rows).topk(2).values.T
        weights = (1 - (first - second)) ** 2

    # An image's gain can only shrink, so only those that may still be the best are counted anew.
    order, gains, bounds = list[int](), [], torch.full((len(rows),), torch.inf)
    is_taken = torch.zeros(len(rows), dtype=torch.bool)
    while len(order) < count:
        top = bounds.topk(min(RECOUNTED_AT_ONCE, len(rows))).indices
        bounds[top] = ((likeness[top] - covered).relu_() @ weights).masked_fill(is_taken[top], -1)
        if bounds[best := int(top[bounds[top].argmax()])] >= bounds.max():
            order.append(best)
            gains.append(float(bounds[best]) / len(rows))
            covered, bounds[best], is_taken[best] = covered.maximum(likeness[best]), -1, True
    return order, torch.tensor(gains)


def _likeness(cosines: Tensor) -> Tensor:
    return cosines.sub_(1).mul_(SHARPNESS).exp_()

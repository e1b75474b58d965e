"""Which images to label next: those that stand for others of which we are unsure.

It is greedy covering, weighted by doubt, as in Uncertainty Herding (arXiv 2412.20644).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.data.classes import Classes
from guess_solo.features.neighbours import nearest, sample_of
from guess_solo.heads.head import Head

CONSIDERED = 6000
"""Of more unlabelled images, a random part is."""
SHARPNESS = 3
RECOUNTED_AT_ONCE = 32
UNUSUAL, MAX_UNUSUAL = 4, 2
"""An image counts by this power of its distance from the mean, up to so many usual distances."""


def choose(rows: Tensor, labels: Tensor, doubts: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    """The indices of the unlabelled images to label, the most useful first, and what each adds.

    `rows` are N x D features of length 1, `labels` are -1 where an image has none, and `doubts`
    weight the images that are to be covered.
    """
    unlabelled, known = torch.nonzero(labels < 0)[:, 0], rows[labels >= 0]
    chosen: list[tuple[Tensor, Tensor]] = []
    # A budget beyond the part that is considered takes the next part, and so on.
    for part in sample_of(unlabelled, len(unlabelled), seed=len(known)).split(CONSIDERED):
        count = min(budget - CONSIDERED * len(chosen), len(part))
        if count > 0:
            order, gains = _cover(rows[part], known, doubts[part], count)
            chosen.append((part[order], gains))
    if not chosen:
        return unlabelled, torch.empty(0)
    indices, gains = map(torch.cat, zip(*chosen, strict=True))
    gains, best = gains.sort(descending=True, stable=True)
    return indices[best], gains


def doubts(head: Head, features: Tensor, labels: Tensor, classes: Classes) -> Tensor:
    """How unusual each image is, how unsure the head, and how few labels its likely classes have.

    Before there are labels, being unusual is the only sign of a rare class.
    """
    distances = (features - features.mean(dim=1, keepdim=True)).norm(dim=(0, 2)) + 1e-12
    unusual = (distances / distances.median()).clamp(max=MAX_UNUSUAL) ** UNUSUAL
    if len(labels[labels >= 0].unique()) < 2:
        return unusual
    targets = classes.targets(labels[labels >= 0])
    beliefs = head.fit(features[:, labels >= 0], targets).predict_proba(features)
    if head.is_multilabel:
        margins = (2 * beliefs - 1).abs().amin(dim=1)
    else:
        margins = -beliefs.topk(2).values.diff()[:, 0]
    counts = targets.sum(dim=0)
    rarity = F.normalize(beliefs, p=1) @ (counts[counts > 0].min() / counts.clamp(min=1))
    return unusual * (1 - margins) ** 2 * rarity


def _cover(rows: Tensor, known: Tensor, weights: Tensor, count: int) -> tuple[list[int], Tensor]:
    likeness, covered = _likeness(rows @ rows.T), torch.zeros(len(rows))
    if len(known):
        covered = _likeness(nearest(rows, known, 1).cosines[:, 0])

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

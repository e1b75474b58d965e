"""Which images to label next: those that stand for others of which we are unsure.

It is greedy covering, weighted by doubt, as in Uncertainty Herding (arXiv 2412.20644). Beside
those come the checks, which are drawn at random.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.classify.heads.head import Head
from guess_solo.data.classes import Classes
from guess_solo.features.neighbours import nearest, sample_of, unit

CONSIDERED = 6000
"""If more images than this have no label, only a `shortlist` of them is considered."""
SOUGHT = 500
"""A shortlist has this many of the most doubtful images, and as many of the most unusual."""
AT_ONCE = CONSIDERED + 2 * SOUGHT
SHARPNESS = 3
RECOUNTED_AT_ONCE = 32
UNUSUAL, MAX_UNUSUAL = 4, 2
"""An image counts by this power of its distance from the mean, up to so many usual distances."""
KEPT_FOR_CHECKS, MAX_KEPT = 1 / 3, 500
"""The share and the most of the images that only a draw may offer. Otherwise the checks would miss
the hard ones."""
FEW_CHECKS, MOST_CHECKS = 0.2, 0.9
"""The checks' share of a round, while the head is still learning and once it is worth checking."""
SURE, ENOUGH_LABELS, ENOUGH_A_CLASS = 0.75, 50, 3
"""The mean belief, the labels and the labels a class from which a head is worth checking."""


class Offer(NamedTuple):
    """The indices of the images to label."""

    chosen: Tensor
    gains: Tensor
    checks: Tensor


def draw_order(digests: Iterable[bytes]) -> Tensor:
    """A random order that depends on the images alone, so each round goes on with the same."""
    seen, keys = Counter[bytes](), []
    for digest in digests:
        seen[digest] += 1
        keys.append(hashlib.sha256(b"check %d " % seen[digest] + digest).digest())
    return torch.tensor(sorted(range(len(keys)), key=keys.__getitem__), dtype=torch.long)


def kept_for_checks(order: Tensor) -> Tensor:
    return order[: min(MAX_KEPT, int(KEPT_FOR_CHECKS * len(order)))]


def offer(
    head: Head,
    features: Tensor,
    labels: Tensor,
    classes: Classes,
    order: Tensor,
    budget: int,
    checks: int | None = None,
) -> Offer:
    """Choose the images to label in one round, and draw its checks.

    Args:
        head: The kind of classifier.
        features: Blocks x N x D.
        labels: N numbers of labels, with -1 for none.
        classes: What the labels name.
        order: The images that can be drawn as checks, from `draw_order`.
        budget: The most images to offer.
        checks: How many of them to draw. By default few while the head still has much to learn.
    """
    weights, sureness = doubts(head, features, labels, classes)
    kept = kept_for_checks(order)
    if checks is None:
        counts = classes.targets(labels[labels >= 0]).sum(dim=0)
        is_taught = (labels >= 0).sum() >= ENOUGH_LABELS and counts.min() >= ENOUGH_A_CLASS
        share = MOST_CHECKS if is_taught and sureness >= SURE else FEW_CHECKS
        checks = min(round(share * budget), int((labels[kept] < 0).sum()))
    waiting = order[labels[order] < 0]
    is_open = torch.ones(len(labels), dtype=torch.bool)
    is_open[torch.cat([kept, waiting[:checks]])] = False
    rows = torch.nonzero(is_open | (labels >= 0))[:, 0]
    vectors = unit(features.transpose(0, 1).flatten(1))[rows]
    places, gains = choose(vectors, labels[rows], weights[rows], budget - len(waiting[:checks]))
    waiting = waiting[~torch.isin(waiting, rows[places])]
    return Offer(rows[places], gains, waiting[: budget - len(places)])


def choose(rows: Tensor, labels: Tensor, doubts: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    """The indices of the unlabelled images to label, the most useful first, and what each adds.

    `rows` are N x D features of length 1, `labels` are -1 where an image has none, and `doubts`
    weight the images that are to be covered.
    """
    unlabelled, known = torch.nonzero(labels < 0)[:, 0], rows[labels >= 0]
    chosen: list[tuple[Tensor, Tensor]] = []
    # A budget beyond the part that is considered takes the next part, and so on.
    for part in sample_of(unlabelled, len(unlabelled), seed=len(known)).split(AT_ONCE):
        count = min(budget - AT_ONCE * len(chosen), len(part))
        if count > 0:
            order, gains = _cover(rows[part], known, doubts[part], count)
            chosen.append((part[order], gains))
    if not chosen:
        return unlabelled[:0], torch.empty(0)
    indices, gains = map(torch.cat, zip(*chosen, strict=True))
    gains, best = gains.sort(descending=True, stable=True)
    return indices[best], gains


def doubts(head: Head, features: Tensor, labels: Tensor, classes: Classes) -> tuple[Tensor, float]:
    """Each image's weight in `choose`, and the head's mean belief in its answers.

    An image weighs more if it is unusual, the head is unsure, or its likely classes have few
    labels. Before there are labels, being unusual is the only sign of a rare class.
    """
    distances = (features - features.mean(dim=1, keepdim=True)).norm(dim=(0, 2)) + 1e-12
    unusual = (distances / distances.median()).clamp(max=MAX_UNUSUAL) ** UNUSUAL
    if len(labels[labels >= 0].unique()) < 2:
        return unusual, 0
    targets = classes.targets(labels[labels >= 0])
    head = replace(head, is_multilabel=classes.is_multilabel)
    answers = head.fit(features[:, labels >= 0], targets).answers(features)
    found = uncertainty(answers.probabilities, targets, head.is_multilabel)
    return unusual * found, float(answers.belief.mean())


def uncertainty(beliefs: Tensor, targets: Tensor, is_multilabel: bool) -> Tensor:
    """N weights, which are large for close `beliefs` and for classes rare among `targets`."""
    if is_multilabel:
        margins = (2 * beliefs - 1).abs().amin(dim=1)
    else:
        margins = -beliefs.topk(2).values.diff()[:, 0]
    counts = targets.sum(dim=0)
    rarity = F.normalize(beliefs, p=1) @ (counts[counts > 0].min() / counts.clamp(min=1))
    return (1 - margins) ** 2 * rarity


def shortlist(rows: Tensor, unlabelled: Tensor, unsure: Tensor | None, count: int) -> Tensor:
    """About `count` of the `unlabelled` indices into N x D `rows`, of length 1.

    A random part alone would lack a rare class. `unsure` is the `uncertainty` of all N, if any.
    """
    drawn = sample_of(unlabelled, count - 2 * SOUGHT, seed=len(rows) - len(unlabelled))
    scores = [-nearest(rows, rows[drawn], 1).cosines[:, 0], *([] if unsure is None else [unsure])]
    sought = [unlabelled[values[unlabelled].topk(SOUGHT).indices] for values in scores]
    return torch.cat([drawn, *sought]).unique()


def _cover(rows: Tensor, known: Tensor, weights: Tensor, count: int) -> tuple[list[int], Tensor]:
    """Greedily pick the `count` rows that best cover the weighted rest, with their gains."""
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

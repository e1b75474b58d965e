"""Active learning: which images to label next.

It is greedy facility location, weighted by uncertainty, as in Uncertainty Herding (arXiv
2412.20644). Beside the chosen images come the checks, which are drawn at random.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.classify.heads.audit import is_depleted, kept_of
from guess_solo.classify.heads.coverage import OUTSIDE
from guess_solo.classify.heads.head import Head
from guess_solo.data.classes import Classes
from guess_solo.features.neighbours import nearest, sample_of, unit

CONSIDERED = 6000
"""If more images than this have no label, only a `shortlist` of them is considered."""
SOUGHT = 500
"""A shortlist has this many of the most doubtful images, and as many of the most unusual."""
AT_ONCE = CONSIDERED + 2 * SOUGHT
KERNEL_GAMMA = 3
RECOUNTED_AT_ONCE = 32
DISTANCE_EXPONENT, MAX_RELATIVE_DISTANCE = 4, 2
"""An image counts by this power of its distance from the mean, up to so many median distances."""
FEW_CHECKS = 0.2
"""The checks' share of a round, while the head is still learning and once they are enough."""
ENOUGH_CHECKS = 300
MIN_MEAN_BELIEF, ENOUGH_LABELS, ENOUGH_A_CLASS = 0.7, 50, 2
"""The mean belief, the labels and the labels a class from which a head is worth checking."""


class Offer(NamedTuple):
    """The indices of the images to label."""

    chosen: Tensor
    gains: Tensor
    """The coverage that each chosen image adds."""
    checks: Tensor


def draw_order(digests: Iterable[bytes]) -> Tensor:
    """A random order that depends on the images alone, so each round goes on with the same."""
    seen: Counter[bytes] = Counter()
    keys = []
    for digest in digests:
        seen[digest] += 1
        keys.append(hashlib.sha256(b"check %d " % seen[digest] + digest).digest())
    return torch.tensor(sorted(range(len(keys)), key=lambda k: keys[k]), dtype=torch.long)


class Draw(NamedTuple):
    """The checks that are still to come, as indices of images."""

    order: Tensor
    """The unlabelled images, in the order in which they are drawn."""
    kept: Tensor
    """Those of them that are never chosen, or the checks would miss the hard ones."""
    fewest_checks: int
    """Of any stratum that has unlabelled images."""

    @classmethod
    def of(
        cls, shuffled: Tensor, strata: np.ndarray, is_open: np.ndarray, is_check: np.ndarray
    ) -> Self:
        """Go on with a `draw_order`. Each stratum needs its own checks, so the neediest is first.

        The arrays have an entry for each image.
        """
        images, counts = shuffled.numpy(), []
        turns, is_kept = np.full(len(images), np.inf), np.zeros(len(images), bool)
        for stratum in np.setdiff1d(strata[images[is_open[images]]], [OUTSIDE]):
            places = np.flatnonzero(strata[images] == stratum)
            is_kept[places[: kept_of(len(places))]] = True
            waiting = places[is_open[images[places]]]
            counts.append(int(is_check[strata == stratum].sum()))
            if is_depleted(len(places) - len(waiting) - counts[-1], len(waiting)):
                waiting = waiting[is_kept[waiting]]
            turns[waiting] = counts[-1] + np.arange(len(waiting))
        order = turns.argsort(kind="stable")[: np.isfinite(turns).sum()]
        return cls(shuffled[order], shuffled[is_kept & is_open[images]], min(counts, default=0))

    def among(self, rows: Tensor) -> Self:
        """The draw for the images of some ascending `rows`, by their places in those."""
        order, kept = (torch.searchsorted(rows, x[torch.isin(x, rows)]) for x in self[:2])
        return self._replace(order=order, kept=kept)


def offer(
    head: Head,
    features: Tensor,
    labels: Tensor,
    classes: Classes,
    draw: Draw,
    budget: int,
    checks: int | None = None,
) -> Offer:
    """Choose the images to label in one round, and draw its checks.

    Args:
        head: The kind of classifier.
        features: Blocks x N x D.
        labels: N numbers of labels, with -1 for none.
        classes: What the labels name.
        draw: The checks to come.
        budget: The most images to offer.
        checks: How many of them to draw. By default all, from when the head is worth checking
            until the checks are enough.
    """
    weights, mean_belief = doubts(head, features, labels, classes)
    if checks is None:
        is_due = _is_worth_checking(classes.targets(labels[labels >= 0]), mean_belief)
        share = 1 if is_due and draw.fewest_checks < ENOUGH_CHECKS else FEW_CHECKS
        checks = min(round(share * budget), len(draw.kept))
    drawn = draw.order[:checks]

    is_candidate = torch.ones(len(labels), dtype=torch.bool)
    is_candidate[draw.kept] = False
    is_candidate[drawn] = False
    rows = torch.nonzero(is_candidate | (labels >= 0))[:, 0]
    vectors = unit(features.transpose(0, 1).flatten(1))[rows]
    places, gains = choose(vectors, labels[rows], weights[rows], budget - len(drawn))
    chosen = rows[places]

    # If too few could be chosen, more checks fill the budget.
    drawable = draw.order[~torch.isin(draw.order, chosen)]
    return Offer(chosen, gains, checks=drawable[: budget - len(chosen)])


def _is_worth_checking(targets: Tensor, mean_belief: float) -> bool:
    has_labels = len(targets) >= ENOUGH_LABELS and targets.sum(dim=0).min() >= ENOUGH_A_CLASS
    return bool(has_labels and mean_belief >= MIN_MEAN_BELIEF)


def choose(rows: Tensor, labels: Tensor, doubts: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    """The indices of the unlabelled images to label, the most useful first, and what each adds.

    `rows` are N x D features of length 1, `labels` are -1 where an image has none, and `doubts`
    weight the images that are to be covered.
    """
    unlabelled = torch.nonzero(labels < 0)[:, 0]
    labelled_rows = rows[labels >= 0]
    shuffled = sample_of(unlabelled, len(unlabelled), seed=len(labelled_rows))
    indices, gains = [], []
    # A budget beyond the part that is considered takes the next part, and so on.
    for number, part in enumerate(shuffled.split(AT_ONCE)):
        count = min(budget - number * AT_ONCE, len(part))
        if count <= 0:
            break
        picks, added = _greedy_facility_location(rows[part], labelled_rows, doubts[part], count)
        indices.append(part[picks])
        gains.append(added)
    if not indices:
        return unlabelled[:0], torch.empty(0)
    sorted_gains, order = torch.cat(gains).sort(descending=True, stable=True)
    return torch.cat(indices)[order], sorted_gains


def doubts(head: Head, features: Tensor, labels: Tensor, classes: Classes) -> tuple[Tensor, float]:
    """Each image's weight in `choose`, and the head's mean belief in its answers.

    An image weighs more if it is unusual, the head is unsure, or its likely classes have few
    labels. Before there are labels, being unusual is the only sign of a rare class.
    """
    distances = (features - features.mean(dim=1, keepdim=True)).norm(dim=(0, 2)) + 1e-12
    relative = (distances / distances.median()).clamp(max=MAX_RELATIVE_DISTANCE)
    weights = relative**DISTANCE_EXPONENT
    is_labelled = labels >= 0
    if len(labels[is_labelled].unique()) < 2:
        return weights, 0
    targets = classes.targets(labels[is_labelled])
    head = replace(head, is_multilabel=classes.is_multilabel)
    answers = head.fit(features[:, is_labelled], targets).answers(features)
    weights = weights * uncertainty(answers.probabilities, targets, head.is_multilabel)
    return weights, float(answers.belief.mean())


def uncertainty(probabilities: Tensor, targets: Tensor, is_multilabel: bool) -> Tensor:
    """Margin sampling weights from N x classes probabilities, raised for rare classes.

    `targets` are the truth values of the images that are labelled so far.
    """
    if is_multilabel:
        margins = (2 * probabilities - 1).abs().amin(dim=1)
    else:
        top_two = probabilities.topk(2).values
        margins = top_two[:, 0] - top_two[:, 1]
    counts = targets.sum(dim=0)
    class_rarity = counts[counts > 0].min() / counts.clamp(min=1)
    rarity = F.normalize(probabilities, p=1) @ class_rarity
    return (1 - margins) ** 2 * rarity


def shortlist(rows: Tensor, unlabelled: Tensor, unsure: Tensor | None, count: int) -> Tensor:
    """About `count` of the `unlabelled` indices into N x D `rows`, of length 1.

    A random part alone would lack a rare class. `unsure` is the `uncertainty` of all N, if any.
    """
    drawn = sample_of(unlabelled, count - 2 * SOUGHT, seed=len(rows) - len(unlabelled))
    remoteness = -nearest(rows, rows[drawn], 1).cosines[:, 0]
    parts = [drawn]
    for scores in (remoteness, unsure):
        if scores is not None:
            parts.append(unlabelled[scores[unlabelled].topk(SOUGHT).indices])
    return torch.cat(parts).unique()


def _greedy_facility_location(
    rows: Tensor, labelled_rows: Tensor, weights: Tensor, count: int
) -> tuple[list[int], Tensor]:
    """Pick the `count` rows that add most to the weighted coverage of all, with their gains.

    A row is covered as far as it resembles the nearest labelled or picked one.
    """
    similarity = _rbf_kernel(rows @ rows.T)
    coverage = torch.zeros(len(rows))
    if len(labelled_rows):
        coverage = _rbf_kernel(nearest(rows, labelled_rows, 1).cosines[:, 0])

    # Lazy greedy: a gain can only shrink, so only those that may still be best are counted anew.
    upper_bounds = torch.full((len(rows),), torch.inf)
    is_picked = torch.zeros(len(rows), dtype=torch.bool)
    picks: list[int] = []
    gains = []
    while len(picks) < count:
        top = upper_bounds.topk(min(RECOUNTED_AT_ONCE, len(rows))).indices
        recounted = (similarity[top] - coverage).relu_() @ weights
        upper_bounds[top] = recounted.masked_fill(is_picked[top], -1)
        best = int(top[upper_bounds[top].argmax()])
        if upper_bounds[best] >= upper_bounds.max():
            picks.append(best)
            gains.append(float(upper_bounds[best]) / len(rows))
            coverage = coverage.maximum(similarity[best])
            upper_bounds[best] = -1
            is_picked[best] = True
    return picks, torch.tensor(gains)


def _rbf_kernel(cosines: Tensor) -> Tensor:
    """The Gaussian kernel of unit vectors, computed in place from their cosines."""
    return cosines.sub_(1).mul_(KERNEL_GAMMA).exp_()

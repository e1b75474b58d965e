"""How the score grows with the number of labels, and what twice as many would likely add."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads import measures
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ridge import image_weights
from guess_solo.classify.heads.series import FOLDS
from guess_solo.classify.heads.verdict import BALANCED, TOP1, Folds

SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
MIN_SCORED, MIN_CHECKS = 10, 50
USUAL_POWER, MAX_POWER = 0.25, 0.7
"""The error falls with about this power of the number of labels."""
TELLING_MISTAKES = 15
"""With this many mistakes, the curve's own power counts as much as the usual one."""


def learning_curve(
    folds: Folds, head: Head, features: Tensor, is_check: np.ndarray | bool = False
) -> dict[str, Any] | None:
    """Each fold is scored by heads on a growing share of the other labels of each class.

    Args:
        folds: Of N labelled images.
        head: The kind of classifier.
        features: Blocks x N x D.
        is_check: N truth values. If there are enough checks, they alone are scored.

    Returns:
        The `scores` in percent at some numbers of `labels`, the `gain` in points that twice as many
        as all would likely bring, and what was scored. None if the labels are too few.
    """
    if are_checks := folds.is_cross_validated and np.sum(is_check) >= MIN_CHECKS:
        folds = replace(folds, folds=np.where(is_check, np.cumsum(is_check) % FOLDS, -1))
    if folds.scored.sum() < MIN_SCORED:
        return None
    several = folds.classes.is_multilabel
    is_balanced = not (are_checks or several) and measures.are_unequal(folds.truth)
    weights = image_weights(folds.truth).numpy() if is_balanced else None
    head, errors = replace(head, is_multilabel=several), {}
    for share in SHARES:
        parts = {fold: _share(folds, fold, share) for fold in np.unique(folds.folds[folds.scored])}
        if (count := round(np.mean(list(map(len, parts.values()))))) not in errors:
            heads = {
                fold: head.fit(features[:, rows], folds.classes.targets(folds.labels[rows]))
                for fold, rows in parts.items()
            }
            answers = Answers.of(folds.logits(heads, features), several)
            errors[count] = np.average(~measures.is_right(answers, folds.truth), weights=weights)
    if len(errors) < 2:
        return None
    total = len(folds.labels) if folds.is_cross_validated else max(errors)
    return {
        "labels": list(errors),
        "scores": [100 * float(1 - error) for error in errors.values()],
        "gain": 100 * _gain(errors, total, len(folds.truth)),
        "all_labels": total,
        "measure": "all labels right" if several else BALANCED if is_balanced else TOP1,
        "scored": len(folds.truth),
        "on_checks": bool(are_checks),
    }


def _share(folds: Folds, fold: int, share: float) -> Tensor:
    """A share of each class's rows outside a fold, at least one. Larger shares include them."""
    rng = np.random.default_rng(fold)
    others = rng.permutation(np.flatnonzero(folds.folds != fold))
    members = (others[folds.labels[others] == label] for label in np.unique(folds.labels[others]))
    return torch.from_numpy(np.concatenate([m[: max(1, round(share * len(m)))] for m in members]))


def _gain(errors: dict[int, float], total: int, scored: int) -> float:
    """The fall in error from `total` labels to twice as many, by a power law on three points."""
    counts, shares = np.array(list(errors.items())[-3:]).T
    own = -np.polyfit(np.log(counts), np.log(shares + 0.5 / scored), 1)[0]
    say = (mistakes := shares[-1] * scored) / (mistakes + TELLING_MISTAKES)
    power = np.clip(say * own + (1 - say) * USUAL_POWER, 0, MAX_POWER)
    return float(shares[-1] * (total / counts[-1]) ** -power * (1 - 2**-power))

"""The learning curve: how the score grows with the labels, and what twice as many would add."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from guess_solo.classify.heads import measures
from guess_solo.classify.heads.folds import FOLDS, fit_folds, stratified_sample, training_rows
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ridge import image_weights
from guess_solo.classify.heads.verdict import BALANCED, TOP1, Folds

SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
MIN_SCORED, MIN_CHECKS = 10, 50
PRIOR_EXPONENT, MAX_EXPONENT = 0.25, 0.7
"""The error falls with about this power of the number of labels."""
PRIOR_MISTAKES = 15
"""With this many mistakes, the curve's own exponent counts as much as the prior one."""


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
    on_checks = folds.is_cross_validated and np.sum(is_check) >= MIN_CHECKS
    if on_checks:
        folds = replace(folds, folds=np.where(is_check, np.cumsum(is_check) % FOLDS, -1))
    if folds.scored.sum() < MIN_SCORED:
        return None

    is_multilabel = folds.classes.is_multilabel
    if is_multilabel:
        measure, weights = "all labels right", None
    elif not on_checks and measures.are_unequal(folds.truth):
        measure, weights = BALANCED, image_weights(folds.truth).numpy()
    else:
        measure, weights = TOP1, None

    head = replace(head, is_multilabel=is_multilabel)
    targets = folds.classes.targets(folds.labels)
    errors = {}
    for share in SHARES:
        training = {
            fold: _share_of_each_label(rows, folds.labels[rows], share, seed=fold)
            for fold, rows in training_rows(folds.folds).items()
        }
        count = round(np.mean([len(rows) for rows in training.values()]))
        if count in errors:
            continue
        heads = fit_folds(head, features, targets, training)
        answers = Answers.of(folds.logits(heads, features), is_multilabel)
        errors[count] = np.average(~measures.is_right(answers, folds.truth), weights=weights)
    if len(errors) < 2:
        return None
    total = len(folds.labels) if folds.is_cross_validated else max(errors)
    return {
        "labels": list(errors),
        "scores": [100 * float(1 - error) for error in errors.values()],
        "gain": 100 * _gain_from_doubling(errors, total, len(folds.truth)),
        "all_labels": total,
        "measure": measure,
        "scored": len(folds.truth),
        "on_checks": bool(on_checks),
    }


def _share_of_each_label(
    rows: np.ndarray, labels: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """A random share of the `rows` that have each of their `labels`, and at least one."""
    members = labels[:, None] == np.unique(labels)
    return rows[stratified_sample(members, lambda size: max(1, round(share * size)), seed)]


def _gain_from_doubling(errors: dict[int, float], total: int, scored: int) -> float:
    """The fall in error from `total` labels to twice as many, by a power law on the last 3 points.

    `errors` holds the error rate on `scored` images, by the number of labels.
    """
    counts, rates = np.array(list(errors.items())[-3:]).T
    fitted_exponent = -np.polyfit(np.log(counts), np.log(rates + 0.5 / scored), 1)[0]
    mistakes = rates[-1] * scored
    weight = mistakes / (mistakes + PRIOR_MISTAKES)
    exponent = np.clip(weight * fitted_exponent + (1 - weight) * PRIOR_EXPONENT, 0, MAX_EXPONENT)
    error_at_total = rates[-1] * (total / counts[-1]) ** -exponent
    return float(error_at_total * (1 - 2**-exponent))

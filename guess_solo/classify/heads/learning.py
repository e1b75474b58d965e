"""The learning curve: how the score grows with the labels, and what twice as many would add."""

from dataclasses import replace
from typing import Any

import numpy as np

from guess_solo.classify.heads import measures
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.folds import FOLDS, fit_folds, stratified_sample, training_rows
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.verdict import TOP1, Folds

SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
MIN_CHECKS = 50
MANY_LABELS = 1000
"""From this many labels on, heads vary little, and two folds will do."""
PRIOR_EXPONENT, MAX_EXPONENT = 0.25, 0.7
"""The error falls with about this power of the number of labels."""
PRIOR_MISTAKES = 15
"""With this many mistakes, the curve's own exponent counts as much as the prior one."""


def learning_curve(examples: Examples, head: Head) -> dict[str, Any] | None:
    """The checks are scored by heads on a growing share of the other labels of each class.

    Other labels cannot tell, since they may all be easy ones.

    Returns:
        The `scores` in percent at some numbers of `labels`, the `gain` in points that twice as many
        as all would likely bring, and what was scored. None if the checks are too few.
    """
    if np.sum(examples.is_check & examples.is_unseen) < MIN_CHECKS:
        return None
    examples = examples.distinct()
    features, is_scored = examples.features, examples.is_check & examples.is_unseen
    fold_count = FOLDS if len(examples) < MANY_LABELS else 2
    numbers = np.where(is_scored, np.cumsum(is_scored) % fold_count, -1)
    folds = Folds(examples.labels, examples.classes, numbers, numbers, is_cross_validated=True)
    is_multilabel = examples.classes.is_multilabel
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
        errors[count] = np.mean(~measures.is_right(answers, folds.truth))
    if len(errors) < 2:
        return None
    total = len(examples)
    return {
        "labels": list(errors),
        "scores": [100 * float(1 - error) for error in errors.values()],
        "gain": 100 * _gain_from_doubling(errors, total, len(folds.truth)),
        "all_labels": total,
        "measure": "all labels right" if is_multilabel else TOP1,
        "scored": len(folds.truth),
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

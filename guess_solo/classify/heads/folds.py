"""Cross-validation: stratified folds, a head for each fold, and their out-of-fold logits.

`folds` is always an array of each image's fold, with -1 for an image that is never scored.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.head import Head
from guess_solo.messages import with_progress

FOLDS = 5
MAX_GROUP_FOLDS = 10


def assign_folds(series: np.ndarray, labels: np.ndarray, count: int = FOLDS) -> np.ndarray:
    """Stratified group k-fold: spread each class over `count` folds, and keep each series whole.

    A class of a single series gets -1, since no head could learn it while it is held out.
    """
    rng = np.random.default_rng(0)
    sizes = np.bincount(series)
    fold_of_series = np.full(len(sizes), -1)
    for label in np.unique(labels):
        of_class = rng.permutation(np.unique(series[labels == label]))
        fold_order = rng.permutation(count)
        if len(of_class) < 2:
            continue
        filled = np.zeros(count)
        largest_first = of_class[np.argsort(-sizes[of_class], kind="stable")]
        for number in largest_first:
            emptiest = filled.argmin()
            fold_of_series[number] = fold_order[emptiest]
            filled[emptiest] += sizes[number]
    return fold_of_series[series]


def assign_groups(groups: np.ndarray) -> np.ndarray:
    """Group k-fold: a fold for each group or, if they are many, folds of about one size."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    filled = np.zeros(len(sizes) if len(sizes) <= MAX_GROUP_FOLDS else FOLDS)
    fold_of_group = np.zeros_like(sizes)
    for number in np.argsort(-sizes, kind="stable"):
        fold_of_group[number] = filled.argmin()
        filled[filled.argmin()] += sizes[number]
    return fold_of_group[numbers]


def training_rows(folds: np.ndarray, order: np.ndarray | None = None) -> dict[int, np.ndarray]:
    """For each fold, the rows outside it, in this `order`."""
    order = np.arange(len(folds)) if order is None else order
    return {fold: order[folds[order] != fold] for fold in np.unique(folds[folds >= 0]).tolist()}


def fit_folds(
    head: Head, features: Tensor, targets: Tensor, training: Mapping[int, np.ndarray]
) -> dict[int, Head]:
    """Fit a copy of `head` for each fold, on its `training` rows of blocks x N x D `features`."""
    folds = with_progress(training.items(), "Cross-validation", len(training))
    return {fold: head.fit(features[:, rows], targets[rows]) for fold, rows in folds}


def out_of_fold_logits(
    heads: Mapping[int, Head], features: Tensor, folds: np.ndarray, class_count: int
) -> Tensor:
    """Blocks x N x classes: each image's logits from its fold's head, or zeros if it has none."""
    logits = torch.zeros(len(features), len(folds), class_count)
    for fold, head in heads.items():
        logits[:, folds == fold] = head.logits(features[:, folds == fold])
    return logits


def stratified_sample(members: np.ndarray, size_of: Callable[[int], int], seed: int) -> np.ndarray:
    """Random rows of each class in turn. With one seed, a larger sample includes a smaller one.

    `members` are N x classes truth values. `size_of` says how many to take of a class's number.
    """
    order = np.random.default_rng(seed).permutation(len(members))
    parts = []
    for is_member in members.T:
        rows = order[is_member[order]]
        parts.append(rows[: size_of(len(rows))])
    return np.concatenate(parts)

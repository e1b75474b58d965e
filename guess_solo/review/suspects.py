"""Labels that the head contradicts, when it is fitted without them."""

import numpy as np
import torch
from torch import Tensor

from guess_solo.features.neighbours import sample_of
from guess_solo.heads.head import Head
from guess_solo.heads.series import FOLDS, assign_folds

DISTRUSTED = 0.1
"""A contradicted label with less belief than this has no say in the second fit."""
MAX_FITTED = 20_000


def suspects(head: Head, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each image the likeliest class, and one less the belief in its label.

    The only image of a class cannot be judged, so its label stands.
    """
    folds = torch.from_numpy(assign_folds(np.arange(len(labels)), labels.numpy()))
    is_trusted = torch.ones(len(labels), dtype=torch.bool)
    for _ in range(2):
        beliefs = _beliefs(head, features, labels, folds, is_trusted)
        belief, likeliest = beliefs.gather(1, labels[:, None])[:, 0], beliefs.argmax(dim=1)
        is_trusted = (likeliest == labels) | (belief >= DISTRUSTED)
    return likeliest, 1 - belief


def _beliefs(
    head: Head, features: Tensor, labels: Tensor, folds: Tensor, is_trusted: Tensor
) -> Tensor:
    beliefs = torch.nn.functional.one_hot(labels).float()
    for fold in range(FOLDS):
        rows = sample_of(torch.nonzero((folds != fold) & is_trusted)[:, 0], MAX_FITTED)
        if len(rows) and (is_asked := folds == fold).any():
            fitted = head.fit(features[:, rows], labels[rows], beliefs.shape[1])
            beliefs[is_asked] = fitted.predict_proba(features[:, is_asked])
    return beliefs

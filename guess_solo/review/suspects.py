"""Labels that a classifier contradicts, which was fitted without them."""

import numpy as np
import torch
from torch import Tensor

from guess_solo.evaluation.features import Features
from guess_solo.evaluation.logistic import fit_logistic
from guess_solo.evaluation.neighbours import sample_of
from guess_solo.evaluation.series import FOLDS, assign_folds

COST = 10
DISTRUSTED = 0.1
"""A contradicted label with less belief than this has no say in the second fit."""
MAX_FITTED = 20_000


def suspects(known: Features) -> tuple[Tensor, Tensor]:
    """For each image the likeliest class, and one less the belief in its label.

    The only image of a class cannot be judged, so its label stands.
    """
    labels = known.labels
    folds = torch.from_numpy(assign_folds(np.arange(len(labels)), labels.numpy()))
    is_trusted = torch.ones(len(labels), dtype=torch.bool)
    for _ in range(2):
        beliefs = _beliefs(known, folds, is_trusted)
        own, likeliest = beliefs.gather(1, labels[:, None])[:, 0], beliefs.argmax(dim=1)
        is_trusted = (likeliest == labels) | (own >= DISTRUSTED)
    return likeliest, 1 - own


def _beliefs(known: Features, folds: Tensor, is_trusted: Tensor) -> Tensor:
    beliefs = torch.nn.functional.one_hot(known.labels).float()
    for fold in range(FOLDS):
        rows = sample_of(torch.nonzero((folds != fold) & is_trusted)[:, 0], MAX_FITTED)
        if len(rows) and (is_asked := folds == fold).any():
            bank = Features(known.vectors[rows][None], known.labels[rows])
            fitted = fit_logistic(bank, beliefs.shape[1], COST)
            beliefs[is_asked] = fitted(known.vectors[is_asked][None])[0].softmax(dim=1)
    return beliefs

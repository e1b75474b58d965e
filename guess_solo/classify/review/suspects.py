"""Labels that the head contradicts, when it is fitted without them."""

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.series import FOLDS, assign_folds
from guess_solo.data.classes import Classes
from guess_solo.features.neighbours import sample_of

DISTRUSTED = 0.1
"""A contradicted label with less belief than this has no say in the second fit."""
MAX_FITTED = 20_000
MIN_JUDGED = 4
"""From fewer images of a class, the head cannot know it well enough to doubt a label."""
KNOWN = 0.5
"""If the head recognises less than this share of a class, its doubts there count for less."""


def suspects(
    head: Head, features: Tensor, labels: Tensor, classes: Classes
) -> tuple[Tensor, Tensor]:
    """For each image the likeliest classes, as truth values, and the doubt in its label."""
    truth, is_trusted = classes.targets(labels), torch.ones(len(labels), dtype=torch.bool)
    strata = (truth / truth.sum(dim=0).clamp(min=1)).argmax(dim=1)  # Each image's rarest class.
    folds = torch.from_numpy(assign_folds(np.arange(len(labels)), strata.numpy()))
    is_judged = truth.sum(dim=0)[strata] >= MIN_JUDGED
    for _ in range(2):
        answers = _left_out(head, features, truth, folds, is_trusted)
        chosen = torch.where(is_judged[:, None], answers.chosen, truth)
        others = 1 - answers.probabilities if head.is_multilabel else 1.0
        belief = torch.where(truth, answers.probabilities, others).amin(dim=1)
        is_right = (chosen == truth).all(dim=1)
        is_trusted = is_right | (belief >= DISTRUSTED)
    right, sizes = ((truth & chosen).sum(dim=0)[strata], truth.sum(dim=0)[strata])
    knowledge = ((right + 0.5) / (sizes + 0.5) / KNOWN).clamp(max=1)
    return chosen, (1 - belief) * is_judged * knowledge


def _left_out(
    head: Head, features: Tensor, truth: Tensor, folds: Tensor, is_trusted: Tensor
) -> Answers:
    logits = torch.zeros(len(features), *truth.shape)
    for fold in range(FOLDS):
        rows = sample_of(torch.nonzero((folds != fold) & is_trusted)[:, 0], MAX_FITTED)
        if len(rows) and (is_asked := folds == fold).any():
            fitted = head.fit(features[:, rows], truth[rows])
            logits[:, is_asked] = fitted.logits(features[:, is_asked])
    return Answers.of(logits, head.is_multilabel)

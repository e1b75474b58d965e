"""Label errors: labels that the out-of-fold predictions contradict, as in confident learning."""

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.folds import (
    assign_folds,
    fit_folds,
    out_of_fold_logits,
    training_rows,
)
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.data.classes import Classes
from guess_solo.features.neighbours import sample_of

MIN_SELF_CONFIDENCE = 0.1
"""A contradicted label with a lower probability than this has no say in the second fit."""
MAX_FITTED = 20_000
MIN_JUDGED = 4
"""From fewer images of a class, the head cannot know it well enough to doubt a label."""
GOOD_RECALL = 0.5
"""If the head recognises less than this share of a class, its doubts there count for less."""


def suspects(
    head: Head, features: Tensor, labels: Tensor, classes: Classes
) -> tuple[Tensor, Tensor]:
    """Each image's likeliest classes, as truth values, and the doubt in its label, from 0 to 1.

    `features` are blocks x N x D, and `labels` are N numbers of labels of `classes`.
    """
    truth = classes.targets(labels)
    class_sizes = truth.sum(dim=0)
    rarest_class = (truth / class_sizes.clamp(min=1)).argmax(dim=1)
    folds = assign_folds(np.arange(len(labels)), rarest_class.numpy())
    is_judged = class_sizes[rarest_class] >= MIN_JUDGED

    is_trusted = torch.ones(len(labels), dtype=torch.bool)
    for _ in range(2):
        answers = _answers_from_trusted(head, features, truth, folds, is_trusted)
        chosen = torch.where(is_judged[:, None], answers.chosen, truth)
        if_absent = 1 - answers.probabilities if head.is_multilabel else 1.0
        self_confidence = torch.where(truth, answers.probabilities, if_absent).amin(dim=1)
        is_right = (chosen == truth).all(dim=1)
        is_trusted = is_right | (self_confidence >= MIN_SELF_CONFIDENCE)

    recalls = ((truth & chosen).sum(dim=0) + 0.5) / (class_sizes + 0.5)
    reliability = (recalls[rarest_class] / GOOD_RECALL).clamp(max=1)
    return chosen, (1 - self_confidence) * is_judged * reliability


def _answers_from_trusted(
    head: Head, features: Tensor, truth: Tensor, folds: np.ndarray, is_trusted: Tensor
) -> Answers:
    """Out-of-fold answers for all images, by heads that are fitted on trusted labels alone."""
    training = {}
    for fold, rows in training_rows(folds).items():
        trusted = torch.from_numpy(rows)[is_trusted[rows]]
        if len(trusted):
            training[fold] = sample_of(trusted, MAX_FITTED).numpy()
    heads = fit_folds(head, features, truth, training)
    logits = out_of_fold_logits(heads, features, folds, class_count=truth.shape[1])
    return Answers.of(logits, head.is_multilabel)

"""How good some answers are. Truth and answers are N x classes, and scores are in percent."""

import numpy as np
from torch import Tensor

from guess_solo.classify.heads.head import Answers
from guess_solo.classify.heads.ridge import image_weights

IMBALANCE_RATIO = 1.5
"""Classes are unequal from this ratio of the largest to the smallest."""


def is_right(answers: Answers, truth: Tensor) -> np.ndarray:
    """Whether each image has all of its classes, and no other."""
    return (answers.chosen == truth).all(dim=1).numpy()


def balanced_accuracy(answers: Answers, truth: Tensor) -> float:
    """The mean of the classes' recalls."""
    return 100 * float(np.average(is_right(answers, truth), weights=image_weights(truth).numpy()))


def mean_average_precision(answers: Answers, truth: Tensor) -> float:
    """How well each class's probability ranks the images, averaged over the classes present."""
    from sklearn.metrics import average_precision_score

    precisions = [
        average_precision_score(is_member, probabilities)
        for is_member, probabilities in zip(truth.T, answers.probabilities.T, strict=True)
        if is_member.any()
    ]
    return 100 * float(np.mean(precisions))


def auroc(is_fault: np.ndarray, anomaly_scores: np.ndarray) -> float:
    """The area under the ROC curve: the chance that a faulty image is ranked before a good one."""
    from sklearn.metrics import roc_auc_score

    return 100 * float(roc_auc_score(is_fault, anomaly_scores))


def are_unequal(truth: Tensor) -> bool:
    """Whether the classes that occur are imbalanced."""
    counts = truth.sum(dim=0)[truth.any(dim=0)]
    return bool(len(counts) and counts.max() >= IMBALANCE_RATIO * counts.min())

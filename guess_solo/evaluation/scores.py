"""Accuracy and calibration, in percent, of an ensemble's logits."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from guess_solo.evaluation.vote import (
    entropy,
    majority_vote,
    mean_probabilities,
    rank,
    rank_by_vote,
)

CALIBRATION_BINS = 15


def top_k(ranking: Tensor, labels: Tensor, k: int) -> float:
    return 100 * int((ranking[:, :k] == labels[:, None]).sum()) / len(labels)


def score_protocols(groups: Sequence[Mapping[str, Tensor]], labels: Tensor) -> dict[str, Any]:
    """`linear` and `knn` of `evaluation.json`, from `protocol_logits` of some groups of blocks."""
    scores = {}
    for name in groups[0]:
        logits = torch.cat([group[name] for group in groups])
        scores[name] = score_ensemble(logits, labels) | score_uncertainty(logits, labels)
    return scores


def score_ensemble(logits: Tensor, labels: Tensor) -> dict[str, Any]:
    """Top-1 of each block, of the vote and of the mean probability, and the same under `top5`."""
    blocks = [rank(block) for block in logits]
    vote, mean = rank_by_vote(logits), rank(mean_probabilities(logits))

    def scores(k: int) -> dict[str, Any]:
        return {
            "blocks": [top_k(block, labels, k) for block in blocks],
            "vote": top_k(vote, labels, k),
            "mean_probability": top_k(mean, labels, k),
        }

    return scores(1) | {"top5": scores(5)}


def score_uncertainty(logits: Tensor, labels: Tensor) -> dict[str, Any]:
    """The calibration error and the AUROC of each block and of the vote, in percent."""
    blocks, vote = [_score(block[None], labels) for block in logits], _score(logits, labels)
    return {key: {"blocks": [block[key] for block in blocks], "vote": vote[key]} for key in vote}


def _score(logits: Tensor, labels: Tensor) -> dict[str, float | None]:
    # Both take a second to load, which predicting need not wait for.
    from sklearn.metrics import roc_auc_score
    from torchmetrics.functional.classification import binary_calibration_error

    vote, probabilities = majority_vote(logits), mean_probabilities(logits.double())
    is_right, confidence = vote == labels, probabilities.gather(1, vote[:, None])[:, 0]
    error = binary_calibration_error(confidence.clamp(max=1), is_right, CALIBRATION_BINS)
    is_mixed = is_right.any() and not is_right.all()
    auroc = 100 * float(roc_auc_score(~is_right, entropy(probabilities))) if is_mixed else None
    return {"calibration_error": 100 * float(error), "auroc": auroc}

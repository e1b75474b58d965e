"""Accuracies, in percent, of an ensemble's logits."""

from typing import Any

from torch import Tensor

from guess_solo.evaluation.vote import mean_probabilities, rank, rank_by_vote


def top_k(ranking: Tensor, labels: Tensor, k: int) -> float:
    return 100 * int((ranking[:, :k] == labels[:, None]).sum()) / len(labels)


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

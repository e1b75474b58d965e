"""The ensemble's decision, and how sure it is."""

import torch
from torch import Tensor

from guess_solo.errors import InputError

BORDA_PLACES = 5


def majority_vote(logits: Tensor) -> Tensor:
    """Elect each image's class.

    Each block votes for its top class. Among the classes with most votes, the winner has the most
    Borda points (5 down to 1) in all blocks' top-5 lists, then the highest mean probability.

    Args:
        logits: M x N x classes, from M blocks for N images.

    Returns:
        The N classes' indices.
    """
    return rank_by_vote(logits)[:, 0]


def rank_by_vote(logits: Tensor) -> Tensor:
    """Each image's classes, best first, by votes, Borda points, mean probability and index."""
    logits = torch.as_tensor(logits)
    if logits.ndim != 3 or 0 in logits.shape[::2]:
        raise InputError(f"Expected M x N x classes logits, but got {tuple(logits.shape)}.")
    if logits.isnan().any():
        raise InputError("The logits hold NaN, so the blocks cannot vote.")

    votes = torch.zeros(logits.shape[1:], dtype=torch.long, device=logits.device)
    points = torch.zeros_like(votes)
    for block in logits:
        places = rank(block).argsort(dim=1)
        votes += places == 0
        points += (BORDA_PLACES - places).clamp(min=0)

    # Stable sorts, from the weakest criterion to the strongest.
    ranking = rank(mean_probabilities(logits))
    for criterion in (points, votes):
        ranking = ranking.gather(1, rank(criterion.gather(1, ranking)))
    return ranking


def mean_probabilities(logits: Tensor) -> Tensor:
    dtype = torch.promote_types(logits.dtype, torch.float32)
    return logits.to(dtype).softmax(dim=2).mean(dim=0)


def rank(scores: Tensor) -> Tensor:
    """Each row's columns from the highest score down. Equal scores keep their order."""
    return scores.argsort(dim=1, descending=True, stable=True)


def entropy(probabilities: Tensor) -> Tensor:
    """Each row's entropy, in nats."""
    return -(probabilities * probabilities.clamp(min=1e-30).log()).sum(dim=1)

"""Scores a run: features, linear probe, kNN and the vote."""

from guess_solo.evaluation.vote import majority_vote

__all__ = ["majority_vote"]

"""The papers' protocols: linear probe, kNN, few-shot classifiers and the vote."""

from guess_solo.evaluation.vote import majority_vote

__all__ = ["majority_vote"]

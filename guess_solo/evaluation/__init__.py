"""The papers' protocols: linear probe, kNN, few-shot classifiers and the vote."""

from guess_solo.evaluation.ensemble import evaluate_ensemble
from guess_solo.evaluation.vote import majority_vote

__all__ = ["evaluate_ensemble", "majority_vote"]

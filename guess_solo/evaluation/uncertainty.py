"""How unsure an ensemble is, and how well that is founded."""

from typing import Any

from torch import Tensor

from guess_solo.evaluation.vote import majority_vote, mean_probabilities

CALIBRATION_BINS = 15


def agreement(logits: Tensor, vote: Tensor) -> Tensor:
    """The share of the blocks that voted for the winner."""
    return (logits.argmax(dim=2) == vote).float().mean(dim=0)


def entropy(probabilities: Tensor) -> Tensor:
    """In nats."""
    return -(probabilities * probabilities.clamp(min=1e-30).log()).sum(dim=1)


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

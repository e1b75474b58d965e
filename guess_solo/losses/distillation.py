"""How far a student's features are from a teacher's."""

import torch.nn.functional as F
from torch import Tensor

from guess_solo.losses.batch import at_least_fp32, gather, outside_autocast


@outside_autocast
def distillation_errors(
    features: Tensor, predictions: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean squared errors of the `predictions`, and of the N x N similarities of `features`.

    `targets` are the teacher's standardised features of the whole batch, on every rank.
    """
    features, predictions = (gather(at_least_fp32(rows)) for rows in (features, predictions))
    similarities = _similarities(features), _similarities(targets)
    return F.mse_loss(predictions, targets), F.mse_loss(*similarities)


def _similarities(rows: Tensor) -> Tensor:
    directions = F.normalize(rows - rows.mean(dim=0))
    return directions @ directions.T

"""How far a student's features are from a teacher's."""

import torch.nn.functional as F
from torch import Tensor

from guess_solo.errors import InputError
from guess_solo.losses.batch import at_least_fp32, gather, outside_autocast, standardise


@outside_autocast
def distillation_errors(
    features: Tensor, predictions: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean squared errors of the `predictions`, and of the N x N similarities of `features`.

    `targets` are the teacher's standardised features of the whole batch, on every rank.
    """
    features, predictions = (gather(at_least_fp32(rows)) for rows in (features, predictions))
    return F.mse_loss(predictions, targets), _similarity_error(features, targets)


@outside_autocast
def similarity_loss(z: Tensor, h: Tensor) -> Tensor:
    """The N x N dual of Eq. 1: the images' cosines in `z` are drawn to those in a constant `h`.

    Args:
        z: N features that are learnt, of any width.
        h: N features to learn from, of any width.

    Returns:
        The mean squared difference of the cosines, as a scalar.
    """
    if z.ndim != 2 or h.ndim != 2 or len(z) != len(h):
        shapes = tuple(z.shape), tuple(h.shape)
        raise InputError(f"Expected two matrices of equally many rows, but got {shapes}.")
    z, h = gather(at_least_fp32(z)), standardise(h.detach())
    return _similarity_error(z, h.to(z.dtype))


def _similarity_error(*both: Tensor) -> Tensor:
    ours, theirs = (F.normalize(rows - rows.mean(dim=0)) for rows in both)
    return F.mse_loss(ours @ ours.T, theirs @ theirs.T)

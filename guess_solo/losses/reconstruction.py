"""The autoencoder's losses."""

import torch.nn.functional as F
from torch import Tensor

from guess_solo.losses.batch import at_least_fp32, gather, standardise


def reconstruction_error(output: Tensor, view: Tensor) -> Tensor:
    """L_r: the mean squared error against the view that went in."""
    return F.mse_loss(at_least_fp32(output), at_least_fp32(view))


def algorithm_1_reconstruction_error(output: Tensor, view: Tensor) -> Tensor:
    """Algorithm 1's L_r: each pixel standardised over the batch, and the errors summed."""
    return (gather(view.flatten(1)) - standardise(output.flatten(1))).square().sum()


def kl_from_unit_gaussian(mean: Tensor, log_variance: Tensor) -> Tensor:
    """The KL divergence of a diagonal Gaussian from N(0, I), averaged over the batch."""
    mean, log_variance = at_least_fp32(mean), at_least_fp32(log_variance)
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(dim=1).mean() / 2

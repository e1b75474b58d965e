"""Barlow Twins with a fixed random target (the paper's Section IV-B)."""

import torch
from omegaconf import DictConfig
from torch import Tensor

from guess_solo.losses.whitening import barlow_terms
from guess_solo.methods.base import CorrelationMethod, Loss
from guess_solo.methods.options import GaussianTargetOptions


class BarlowTwinsGaussian(CorrelationMethod):
    """The off-diagonal is drawn to `target`, a symmetric matrix of N(0, 1) entries."""

    options_class = GaussianTargetOptions
    options: GaussianTargetOptions

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        noise = torch.randn(self.options.proj_output_dim, self.options.proj_output_dim)
        self.register_buffer("target", noise.triu() + noise.triu(1).T)

    def self_supervised_loss(self, x_a: Tensor, x_b: Tensor, z_a: Tensor, z_b: Tensor) -> Loss:
        terms = barlow_terms(z_a, z_b, self.options.lamb, self.target)
        return Loss(terms.total(), terms)

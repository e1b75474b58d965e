"""Barlow Twins with a fixed target from an autoencoder (the paper's Section IV-B)."""

from collections.abc import Iterable

import torch
from omegaconf import DictConfig
from torch import Tensor

from guess_solo.losses.batch import correlation_over_batches
from guess_solo.losses.whitening import barlow_terms
from guess_solo.methods.autoencoding import AutoencoderMethod
from guess_solo.methods.base import Loss
from guess_solo.methods.options import AutoencoderTargetOptions


class BarlowTwinsAutoencoder(AutoencoderMethod):
    """The off-diagonal is drawn to `target`, the latents' correlation over one pass of the data."""

    options_class = AutoencoderTargetOptions
    options: AutoencoderTargetOptions
    is_ae_frozen = True

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        d = self.options.proj_output_dim
        self.register_buffer("target", torch.zeros(d, d))

    def after_pretraining(self, batches: Iterable[list[Tensor]]) -> None:
        self.autoencoders.eval()
        latents = ((self.autoencode(x_a)[0], self.autoencode(x_b)[0]) for x_a, x_b in batches)
        self.target.copy_(correlation_over_batches(latents))

    def self_supervised_loss(self, x_a: Tensor, x_b: Tensor, z_a: Tensor, z_b: Tensor) -> Loss:
        terms = barlow_terms(z_a, z_b, self.options.lamb, self.target)
        return Loss(terms.total(), terms)

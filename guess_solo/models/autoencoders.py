"""The autoencoders whose latent correlations are GUESS's target."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from guess_solo.losses.reconstruction import kl_from_unit_gaussian
from guess_solo.models.decoders import create_decoder
from guess_solo.models.sizes import Shape


class Encoding(NamedTuple):
    latent: Tensor
    penalty: Tensor | float
    """What the latent adds to the mean squared reconstruction error."""


class Autoencoder(nn.Module):
    """A backbone and one linear layer, and a decoder that mirrors them."""

    def __init__(self, backbone: nn.Module, features: int, latent: int, shape: Shape) -> None:
        super().__init__()
        self.encoder = backbone
        self.to_latent = nn.Linear(features, latent)
        self.decoder = create_decoder(backbone, features, latent, shape)

    def encode(self, images: Tensor) -> Encoding:
        return Encoding(self.to_latent(self.encoder(images)), 0.0)

    def forward(self, images: Tensor) -> tuple[Encoding, Tensor]:
        encoding = self.encode(images)
        return encoding, self.decoder(encoding.latent)


class VariationalAutoencoder(Autoencoder):
    """Its latent is a sample in training mode, and the mean otherwise."""

    def __init__(
        self, backbone: nn.Module, features: int, latent: int, shape: Shape, kl_weight: float
    ) -> None:
        super().__init__(backbone, features, latent, shape)
        self.to_log_variance = nn.Linear(features, latent)
        self.kl_weight = kl_weight

    def encode(self, images: Tensor) -> Encoding:
        features = self.encoder(images)
        mean = self.to_latent(features)
        log_variance = self.to_log_variance(features).clamp(-20, 10)  # exp() stays within fp16
        noise = torch.randn_like(mean) * (log_variance / 2).exp() if self.training else 0
        # The reconstruction error is a mean over an image's values, so the divergence is too.
        divergence = kl_from_unit_gaussian(mean, log_variance) / images[0].numel()
        return Encoding(mean + noise, self.kl_weight * divergence)

"""Barlow Twins with a fixed target from an autoencoder (the paper's Section IV-B)."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from guess_solo.losses.batch import correlation_over_batches
from guess_solo.methods.barlow_twins_gaussian import FixedMatrixMethod
from guess_solo.methods.targets.autoencoders import AutoencoderOptions, Autoencoders
from guess_solo.methods.targets.base import Setup
from guess_solo.solo.module import Cost


class BarlowTwinsAutoencoder(FixedMatrixMethod):
    """Barlow Twins, drawn to the correlation of an autoencoder's latents over one pass."""

    class Options(AutoencoderOptions, FixedMatrixMethod.Options):
        autoencoder: Literal["plain", "variational"] = "plain"
        ae_pretrain_epochs: NonNegativeInt = 500

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        d = self.options.proj_output_dim
        self.autoencoders = Autoencoders(Setup(self.architecture, d, self.options), self.schedule)
        self.register_buffer("target", torch.zeros(d, d))

    def after_pretraining(self, batches: Iterable[list[Tensor]]) -> None:
        latents = ((self.autoencoders(x_a), self.autoencoders(x_b)) for x_a, x_b in batches)
        self.target.copy_(correlation_over_batches(latents))

    def cost(self) -> Cost:
        return Cost(super().cost().each_epoch, before=sum(self.autoencoders.cost(2)))

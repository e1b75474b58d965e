"""The base of the methods that take their target from an autoencoder."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from guess_solo.host.backbones import build_backbone, image_size
from guess_solo.host.lightning import pl
from guess_solo.losses.reconstruction import reconstruction_error
from guess_solo.methods.base import CorrelationMethod
from guess_solo.methods.options import AutoencoderOptions
from guess_solo.methods.pretraining import AutoencoderPretraining
from guess_solo.models.autoencoders import Autoencoder, VariationalAutoencoder


class AutoencoderMethod(CorrelationMethod):
    """Holds `autoencoders` (none, one, or one for each view) and brings their pretraining."""

    options: AutoencoderOptions

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.autoencoders: Any = nn.ModuleList()
        if self.options.autoencoder != "none":
            autoencoder = self._create_autoencoder(cfg).requires_grad_(not self.is_ae_frozen)
            self.autoencoders += [copy.deepcopy(autoencoder) for _ in range(self.ae_copies)]

    @property
    def is_ae_frozen(self) -> bool:
        raise NotImplementedError

    @property
    def ae_copies(self) -> int:
        return 1

    def _create_autoencoder(self, cfg: DictConfig) -> Autoencoder:
        shape = (self.features_dim, self.options.proj_output_dim, image_size(cfg))
        if self.options.autoencoder == "variational":
            return VariationalAutoencoder(build_backbone(cfg), *shape, self.options.vae_kl_weight)
        return Autoencoder(build_backbone(cfg), *shape)

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        if self.is_ae_frozen or not self.autoencoders:
            return super().learnable_params
        autoencoders = {"name": "autoencoders", "params": self.autoencoders.parameters()}
        return [*super().learnable_params, autoencoders]

    def configure_callbacks(self) -> list[pl.Callback]:
        if not self.autoencoders:
            return []
        schedule = self.schedule.for_autoencoder()
        return [
            AutoencoderPretraining(self.options.ae_pretrain_epochs, self.options.ae_lr, schedule)
        ]

    def after_pretraining(self, batches: Iterable[list[Tensor]]) -> None:
        """Called once in a run, on every rank, with a pass over the views to use at will."""
        for other in self.autoencoders[1:]:
            other.load_state_dict(self.autoencoders[0].state_dict())

    def on_train_start(self) -> None:
        """Runs after the callback's pretraining."""
        if self.is_ae_frozen:
            self.autoencoders.eval()
            # Checkpoints keep the decoder. Its few buffers stay, because DDP broadcasts them.
            for autoencoder in self.autoencoders:
                for parameter in autoencoder.decoder.parameters():
                    parameter.data = parameter.data.cpu()

    def autoencode(self, view: Tensor, which: int = 0) -> tuple[Tensor, Tensor]:
        """The latents of view a (0) or b (1), and their L_r, which is 0 if nothing can learn."""
        zero = view.new_zeros(())
        if not self.autoencoders:
            return view.new_zeros(len(view), self.options.proj_output_dim), zero  # So T = 0.
        autoencoder = self.autoencoders[which % self.ae_copies]
        if self.is_ae_frozen:
            with torch.no_grad():
                return autoencoder.encode(view).latent, zero
        encoding, output = autoencoder(view)
        return encoding.latent, self.reconstruction_loss(output, view, encoding.penalty)

    def reconstruction_loss(self, output: Tensor, view: Tensor, penalty: Tensor | float) -> Tensor:
        return reconstruction_error(output, view) + penalty

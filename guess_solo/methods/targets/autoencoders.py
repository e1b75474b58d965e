"""The paper's target: the latents of an autoencoder that is pretrained on the same views."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from guess_solo.callbacks import AutoencoderPretraining, share_buffers
from guess_solo.config.schedule import Schedule
from guess_solo.config.section import Options
from guess_solo.losses.batch import whiten
from guess_solo.losses.reconstruction import reconstruction_error
from guess_solo.methods.targets.base import Setup, Target
from guess_solo.models.autoencoders import Autoencoder, Encoding, VariationalAutoencoder
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import TRAINED, Cost, forward_flops

Error = Callable[[Tensor, Tensor, Tensor | float], Tensor]
"""L_r, from an output, the view that went in, and the latent's penalty."""


class AutoencoderOptions(Options):
    """The autoencoder's options, which stand directly in `method_kwargs`."""

    autoencoder: Literal["plain", "variational", "whitened", "none"] = "plain"
    ae_pretrain_epochs: NonNegativeInt = 250
    ae_lr: PositiveFloat = 1e-3
    vae_kl_weight: NonNegativeFloat = 1.0


def mean_error(output: Tensor, view: Tensor, penalty: Tensor | float) -> Tensor:
    return reconstruction_error(output, view) + penalty


def pretraining_error(output: tuple[Encoding, Tensor], images: Tensor) -> Tensor:
    encoding, reconstruction = output
    return mean_error(reconstruction, images, encoding.penalty)


class Autoencoders(Target, nn.ModuleList):
    """One autoencoder, or a copy for each view."""

    stored_as = "autoencoders"

    def __init__(
        self,
        setup: Setup,
        schedule: Schedule,
        learns: bool = False,
        copies: int = 1,
        error: Error = mean_error,
    ) -> None:
        super().__init__(setup)
        self.schedule, self.learns, self.error = schedule.for_autoencoder(), learns, error
        encoder: Any = setup.architecture.build()
        parts = encoder, encoder.num_features, self.width, self.shape
        if self.options.autoencoder == "variational":
            first: Autoencoder = VariationalAutoencoder(*parts, self.options.vae_kl_weight)
        else:
            first = Autoencoder(*parts)
        self.extend([first, *(copy.deepcopy(first) for _ in range(copies - 1))])
        self.requires_grad_(learns).train()

    @property
    def all(self) -> list[Autoencoder]:
        return list(self)  # type: ignore[arg-type]

    def forward(self, view: Tensor) -> Tensor:
        return self.all[0].encode(view).latent

    def encode(self, view: Tensor, which: int = 0) -> tuple[Tensor, Tensor]:
        autoencoder = self.all[which % len(self)]
        if not self.learns:
            return autoencoder.encode(view).latent, view.new_zeros(())
        encoding, output = autoencoder(view)
        return encoding.latent, self.error(output, view, encoding.penalty)

    def features(
        self, views: Sequence[Tensor], indices: Tensor | None = None
    ) -> tuple[Sequence[Tensor], Tensor]:
        latents, loss = super().features(views, indices)
        return whiten(*latents) if self.options.autoencoder == "whitened" else latents, loss

    def cost(self, views: int) -> Cost:
        first = self.all[0]
        encoder, whole = (
            forward_flops(part, self.shape, first.to_latent.weight.device)
            for part in (first.encode, first)
        )
        pretraining = self.options.ae_pretrain_epochs * 2 * TRAINED * whole
        return Cost(views * (TRAINED * whole if self.learns else encoder), pretraining)

    def callbacks(self) -> list[pl.Callback]:
        pretraining = AutoencoderPretraining(
            self.all[0],
            self.options.ae_pretrain_epochs,
            self.options.ae_lr,
            loss=pretraining_error,
            schedule=self.schedule,
            on_finish=self._finish_pretraining,
        )
        return [pretraining, _MainPhase(self)]

    def _finish_pretraining(self, method: Any, batches: Iterable[list[Tensor]]) -> None:
        first, *others = self.all
        for other in others:
            other.load_state_dict(first.state_dict())
        method.after_pretraining(batches)

    def backbones(self) -> Iterable[nn.Module]:
        return [autoencoder.encoder for autoencoder in self.all]

    def reconstruct(self, images: Tensor) -> Tensor:
        return self.all[0](images)[1]


class _MainPhase(pl.Callback):
    """Frees the device of frozen decoders, and leaves all ranks with the same autoencoders."""

    def __init__(self, autoencoders: Autoencoders) -> None:
        self.autoencoders = autoencoders

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not self.autoencoders.learns:
            # Checkpoints keep the decoder. Its few buffers stay, because DDP broadcasts them.
            for autoencoder in self.autoencoders.all:
                for parameter in autoencoder.decoder.parameters():
                    parameter.data = parameter.data.cpu()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        share_buffers(trainer, self.autoencoders)

"""GUESS: Barlow Twins' cross-correlation, drawn to that of an autoencoder's latents."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from guess_solo.losses.batch import world_size
from guess_solo.losses.distillation import similarity_loss
from guess_solo.losses.reconstruction import algorithm_1_reconstruction_error
from guess_solo.losses.whitening import algorithm_1_terms, barlow_terms
from guess_solo.methods.base import Step
from guess_solo.methods.targets.autoencoders import mean_error
from guess_solo.methods.targets.teacher import Pretrained
from guess_solo.methods.with_target import TargetMethod


class PseudoWhiteningOptions(TargetMethod.Options):
    """`coupled` and `ae_frozen` follow the chosen `loss` unless they are set."""

    scale_loss: PositiveFloat = 1.0
    alpha: NonNegativeFloat = 0.2
    beta: NonNegativeFloat = 0.01
    loss: str
    coupled: bool | None = None
    ae_frozen: bool | None = None

    @model_validator(mode="after")
    def _follow_the_loss(self) -> Self:
        if self.ae_frozen is None:
            self.ae_frozen = self.loss == "repaired" and not self.coupled
        if self.coupled is None:
            self.coupled = self.loss == "algorithm_1" and not self.ae_frozen
        if self.coupled and self.ae_frozen:
            raise ValueError("method_kwargs.coupled trains the autoencoder: ae_frozen forbids it.")
        return self


class Guess(TargetMethod):
    """One block of GUESS (Mohamadi, Doretto and Adjeroh), by Eq. 1, its dual or Algorithm 1."""

    class Options(PseudoWhiteningOptions):
        loss: Literal["equation_1", "algorithm_1", "dual"] = "equation_1"
        ae_copies: Literal[1, 2] = 1
        similarity_weight: PositiveFloat = 10

        @model_validator(mode="after")
        def _has_features(self) -> Self:
            if self.loss == "dual" and self.coupled:
                raise ValueError("method_kwargs.loss=dual cannot be coupled.")
            has_none = self.target in ("gaussian", "none") or self.autoencoder == "none"
            if self.loss == "dual" and has_none:
                raise ValueError("method_kwargs.loss=dual needs a target that has features.")
            return self

    options: Options

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        if isinstance(self.target, Pretrained) and self.options.loss == "dual":
            self.target.keeps = self.target.settings.view == "whole"

    def loss(self, step: Step) -> Tensor:
        if self.options.loss == "dual":
            return self._dual(step)
        options, (z_a, z_b) = self.options, step.projections
        t, reconstruction = self.target.correlation(step.views, bool(options.coupled))
        if options.loss == "algorithm_1":
            whitening, alpha = algorithm_1_terms(z_a, z_b, options.beta, t), 1.0
        else:
            whitening, alpha = barlow_terms(z_a, z_b, options.beta, t), options.alpha
        self.note(whitening, reconstruction=reconstruction)
        return options.scale_loss * (whitening.total() + alpha * reconstruction)

    def _dual(self, step: Step) -> Tensor:
        options, (z_a, z_b) = self.options, step.projections
        (h_a, h_b), reconstruction = self.target.features(step.views, step.indices)
        whitening = barlow_terms(z_a, z_b, options.beta)
        similarity = (similarity_loss(z_a, h_a) + similarity_loss(z_b, h_b)) / 2
        similarity = options.similarity_weight * options.proj_output_dim * similarity
        self.note(whitening, similarity=similarity, reconstruction=reconstruction)
        total = whitening.total() + similarity + options.alpha * reconstruction
        return options.scale_loss * total

    def autoencoder_settings(self) -> dict[str, Any]:
        options = self.options
        error = _summed_error if options.loss == "algorithm_1" else mean_error
        return {"learns": not options.ae_frozen, "copies": options.ae_copies, "error": error}


def _summed_error(output: Tensor, view: Tensor, penalty: Tensor | float) -> Tensor:
    """Algorithm 1's L_r. It sums over the batch's values, so the penalty is scaled up too."""
    return algorithm_1_reconstruction_error(output, view) + view.numel() * world_size() * penalty

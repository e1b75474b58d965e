"""GUESS: Barlow Twins' cross-correlation, drawn to that of an autoencoder's latents."""

from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from guess_solo.losses.batch import world_size
from guess_solo.losses.reconstruction import algorithm_1_reconstruction_error
from guess_solo.losses.whitening import algorithm_1_terms, barlow_terms
from guess_solo.methods.base import Step
from guess_solo.methods.targets.autoencoders import mean_error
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
    """One block of GUESS (Mohamadi, Doretto and Adjeroh), by Eq. 1 or by Algorithm 1."""

    class Options(PseudoWhiteningOptions):
        loss: Literal["equation_1", "algorithm_1"] = "equation_1"
        ae_copies: Literal[1, 2] = 1

    options: Options

    def loss(self, step: Step) -> Tensor:
        options, (z_a, z_b) = self.options, step.projections
        t, reconstruction = self.target.correlation(step.views, bool(options.coupled))
        if options.loss == "algorithm_1":
            whitening, alpha = algorithm_1_terms(z_a, z_b, options.beta, t), 1.0
        else:
            whitening, alpha = barlow_terms(z_a, z_b, options.beta, t), options.alpha
        self.note(whitening, reconstruction=reconstruction)
        return options.scale_loss * (whitening.total() + alpha * reconstruction)

    def autoencoder_settings(self) -> dict[str, Any]:
        options = self.options
        error = _summed_error if options.loss == "algorithm_1" else mean_error
        return {"learns": not options.ae_frozen, "copies": options.ae_copies, "error": error}


def _summed_error(output: Tensor, view: Tensor, penalty: Tensor | float) -> Tensor:
    """Algorithm 1 sums over the whole batch's values, so the penalty, a mean, is scaled up."""
    return algorithm_1_reconstruction_error(output, view) + view.numel() * world_size() * penalty

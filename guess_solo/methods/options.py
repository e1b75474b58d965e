"""The `method_kwargs` of each method. docs/method.md says what they mean."""

import logging
from collections.abc import Collection, Mapping
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from guess_solo.options import Options

log = logging.getLogger(__name__)


class ProjectorOptions(Options):
    proj_hidden_dim: PositiveInt = 1024
    proj_output_dim: PositiveInt = 1024
    scale_loss: PositiveFloat = 1.0


class AutoencoderOptions(ProjectorOptions):
    autoencoder: Literal["plain", "variational", "none"] = "plain"
    ae_pretrain_epochs: NonNegativeInt = 250
    ae_lr: PositiveFloat = 1e-3
    vae_kl_weight: NonNegativeFloat = 1.0


class PseudoWhiteningOptions(AutoencoderOptions):
    """`coupled` and `ae_frozen` follow the chosen `loss` unless they are set."""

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


class GuessOptions(PseudoWhiteningOptions):
    loss: Literal["equation_1", "algorithm_1"] = "equation_1"
    ae_copies: Literal[1, 2] = 1


class GuessEOptions(PseudoWhiteningOptions):
    loss: Literal["repaired", "equation_2"] = "repaired"


class GaussianTargetOptions(ProjectorOptions):
    lamb: NonNegativeFloat = 0.005


class AutoencoderTargetOptions(AutoencoderOptions, GaussianTargetOptions):
    autoencoder: Literal["plain", "variational"] = "plain"
    ae_pretrain_epochs: NonNegativeInt = 500


class TunedOptions(Options):
    proj_hidden_dim: PositiveInt = 1024
    proj_output_dim: PositiveInt = 1024
    proj_layers: PositiveInt = 2
    redundancy_weight: NonNegativeFloat = 12.8
    """Barlow Twins' λ times `proj_output_dim`."""


class GuessPlusOptions(TunedOptions):
    sketch_weight: PositiveFloat = 1.0


class OrbitTripletOptions(Options):
    margin: NonNegativeFloat = 0.25
    """For each of the backbone's features."""
    triplet_weight: PositiveFloat = 1.0


class OrbitEncoderOptions(Options):
    reconstruction_weight: PositiveFloat = 1.0
    rectify: bool = True


class OrbitJointOptions(OrbitEncoderOptions, OrbitTripletOptions):
    triplet_weight: PositiveFloat = 0.1


def without_other_methods_keys(
    method: str, values: Mapping[str, Any], own_keys: Collection[str]
) -> dict[str, Any]:
    """Let `method=...` switch a recipe's method: warn of the keys that it leaves without effect."""
    families = (GuessOptions, AutoencoderTargetOptions, GuessPlusOptions, OrbitJointOptions)
    ours = {key for options in families for key in options.model_fields}
    idle = [key for key in values if key in ours and key not in own_keys]
    # Every scale sets the projector's widths, whether or not the method has one.
    if named := [key for key in idle if not key.endswith("_dim")]:
        log.warning("%s ignores method_kwargs.%s.", method, ", method_kwargs.".join(named))
    return {key: value for key, value in values.items() if key not in idle}

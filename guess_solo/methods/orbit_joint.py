"""Tacchetti, Voinea and Evangelopoulos' joint orbit loss, and its two cases."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from guess_solo.config import section
from guess_solo.errors import InputError
from guess_solo.losses.orbits import orbit_terms
from guess_solo.methods.base import Method, Step
from guess_solo.models.decoders import create_decoder
from guess_solo.solo.module import Cost

WITHOUT_A_TERM = {"margin": 0, "triplet_weight": 0, "reconstruction_weight": 0, "rectify": False}


class TripletOptions(section.Options):
    margin: NonNegativeFloat = 0.25
    """The triplet's margin, for each of the backbone's features."""
    triplet_weight: PositiveFloat = 1.0


class EncoderOptions(section.Options):
    reconstruction_weight: PositiveFloat = 1.0
    rectify: bool = True


class JointOptions(EncoderOptions, TripletOptions):
    triplet_weight: PositiveFloat = 0.1


class OrbitJoint(Method):
    """OJ: tell orbits apart, and decode each member to its orbit's canonical image.

    The backbone is the encoder, so the losses act on the very features that a run is used for.
    A batch's indices name the orbits, and with `rectify` its last view is the canonical image.
    """

    Options: Any = JointOptions
    needs_orbits = True

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        values: dict[str, Any] = WITHOUT_A_TERM | dict(self.options)
        self.options = JointOptions.model_construct(**values)
        self.needs_canonical = self.options.rectify
        if self.needs_canonical and not self.cfg.data.get("orbits"):
            raise InputError(
                f"{self.cfg.method} needs canonical images: run guess-solo pretrain with "
                "data.orbits=affine or files. method_kwargs.rectify=false decodes each view to "
                "itself instead."
            )
        self.decoder = None
        if self.options.reconstruction_weight:
            k = self.features_dim
            self.decoder = create_decoder(self.backbone, k, k, self.architecture.shape)

    def loss(self, step: Step) -> dict[str, Tensor]:
        (x_a, x_b, *canonical), (z_a, z_b) = step.views, step.features
        return orbit_terms(
            z_a,
            z_b,
            step.indices,
            outputs=None if self.decoder is None else self.decoder(torch.cat([z_a, z_b])),
            canonicals=torch.cat(2 * canonical if self.options.rectify else [x_a, x_b]),
            margin=self.options.margin * self.features_dim,
            triplet_weight=self.options.triplet_weight,
            reconstruction_weight=self.options.reconstruction_weight,
        )._asdict()

    def cost(self) -> Cost:
        return super().cost() if self.decoder is None else self.cost_with(self.decoder)

    def reconstruct(self, images: Tensor) -> Tensor | None:
        return None if self.decoder is None else self.decoder(self.backbone(images))


class OrbitTriplet(OrbitJoint):
    """OT: the joint loss without its reconstruction term, and so without a decoder."""

    Options = TripletOptions


class OrbitEncoder(OrbitJoint):
    """OE: the joint loss without its triplet term."""

    Options = EncoderOptions

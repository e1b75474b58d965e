"""Tacchetti, Voinea and Evangelopoulos' joint orbit loss, and its two cases."""

from typing import Any, ClassVar

import torch
from omegaconf import DictConfig
from torch import Tensor

from guess_solo.errors import InputError
from guess_solo.host.backbones import image_size
from guess_solo.losses.orbits import orbit_terms
from guess_solo.methods.base import CheckedMethod
from guess_solo.methods.options import OrbitEncoderOptions, OrbitJointOptions, OrbitTripletOptions
from guess_solo.models.decoders import create_decoder
from guess_solo.options import Options

WITHOUT_A_TERM = {"margin": 0, "triplet_weight": 0, "reconstruction_weight": 0, "rectify": False}


class OrbitJoint(CheckedMethod):
    """OJ: tell orbits apart, and decode each member to its orbit's canonical image.

    The backbone is the encoder, so the losses act on the very features that a run is used for.
    A batch's indices name the orbits, and with `rectify` its last view is the canonical image.
    """

    options_class: ClassVar[type[Options]] = OrbitJointOptions

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        values: dict[str, Any] = WITHOUT_A_TERM | dict(self.options)
        self.options = OrbitJointOptions.model_construct(**values)
        if self.options.rectify and not cfg.data.get("orbits"):
            raise InputError(
                f"{cfg.method} needs canonical images: run guess-solo pretrain with data.orbits="
                "affine or files. method_kwargs.rectify=false decodes each view to itself instead."
            )
        self.decoder = None
        if self.options.reconstruction_weight:
            k = self.features_dim
            self.decoder = create_decoder(self.backbone, k, k, image_size(cfg))

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        if self.decoder is None:
            return super().learnable_params
        return [*super().learnable_params, {"name": "decoder", "params": self.decoder.parameters()}]

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        orbits, (x_a, x_b, *canonical), labels = batch
        out = super().training_step((orbits, [x_a, x_b], labels), batch_idx)
        z_a, z_b = out["feats"]
        terms = orbit_terms(
            z_a,
            z_b,
            orbits,
            outputs=None if self.decoder is None else self.decoder(torch.cat([z_a, z_b])),
            canonicals=torch.cat(2 * canonical if self.options.rectify else [x_a, x_b]),
            margin=self.options.margin * self.features_dim,
            triplet_weight=self.options.triplet_weight,
            reconstruction_weight=self.options.reconstruction_weight,
        )
        self.log_terms(ssl_loss=terms.total(), **terms._asdict())
        return terms.total() + out["loss"]


class OrbitTriplet(OrbitJoint):
    """OT: the joint loss without its reconstruction term, and so without a decoder."""

    options_class = OrbitTripletOptions


class OrbitEncoder(OrbitJoint):
    """OE: the joint loss without its triplet term."""

    options_class = OrbitEncoderOptions

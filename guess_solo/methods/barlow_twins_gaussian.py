"""Barlow Twins with a fixed random target (the paper's Section IV-B)."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from guess_solo.losses.whitening import barlow_terms
from guess_solo.methods.base import Method, Step
from guess_solo.methods.targets.fixed import gaussian_matrix


class FixedMatrixMethod(Method):
    """The off-diagonal is drawn to the buffer `target`."""

    class Options(Method.Options):
        scale_loss: PositiveFloat = 1.0
        lamb: NonNegativeFloat = 0.005

    target: Tensor

    def loss(self, step: Step) -> Tensor:
        z_a, z_b = step.projections
        terms = barlow_terms(z_a, z_b, self.options.lamb, self.target)
        self.note(terms)
        return self.options.scale_loss * terms.total()


class BarlowTwinsGaussian(FixedMatrixMethod):
    """Barlow Twins, drawn to a symmetric matrix of N(0, 1) entries."""

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        self.register_buffer("target", gaussian_matrix(self.options.proj_output_dim))

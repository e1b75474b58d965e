"""GUESS+, and the Barlow Twins that it is without its decoder. See benchmarks/recipes.md."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from guess_solo.losses.sketch import sketch_error, sketch_width
from guess_solo.losses.whitening import many_view_terms
from guess_solo.methods.base import Method, Step, create_projector
from guess_solo.solo.module import Cost


class BarlowTwinsTuned(Method):
    """Barlow Twins on two views or more. Its terms are means, so their weights suit any width."""

    class Options(Method.Options):
        proj_layers: PositiveInt = 2
        redundancy_weight: NonNegativeFloat = 12.8
        """Barlow Twins' λ times `proj_output_dim`."""

    max_views = None

    @property
    def projector_layers(self) -> int:  # type: ignore[override]
        return self.options.proj_layers

    def loss(self, step: Step) -> dict[str, Tensor]:
        width = self.options.proj_output_dim
        terms = many_view_terms(*step.projections, lamb=self.options.redundancy_weight / width)
        return {"invariance": terms.invariance / width, "redundancy": terms.redundancy / width}


class GuessPlus(BarlowTwinsTuned):
    """The backbone is the autoencoder's encoder: a small decoder draws each view's sketch from it.

    Nothing is pseudo-whitened. The correlations' target is zero, as no other did better.
    """

    class Options(BarlowTwinsTuned.Options):
        sketch_weight: PositiveFloat = 1.0

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        hidden, width = self.options.proj_hidden_dim, sketch_width(self.architecture.channels)
        self.decoder = create_projector(self.features_dim, hidden, width, depth=2)

    def loss(self, step: Step) -> dict[str, Tensor]:
        outputs = self.decoder(torch.cat(step.features))
        error = self.options.sketch_weight * sketch_error(outputs, torch.cat(step.views))
        return super().loss(step) | {"reconstruction": error}

    def cost(self) -> Cost:
        return self.cost_with(self.decoder)

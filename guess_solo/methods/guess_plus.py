"""GUESS+, and the Barlow Twins that it is without its decoder. docs/choosing.md compares them."""

from typing import Any, ClassVar

import torch
from omegaconf import DictConfig
from torch import Tensor

from guess_solo.errors import InputError
from guess_solo.losses.sketch import SKETCH_WIDTH, sketch_error
from guess_solo.losses.whitening import many_view_terms
from guess_solo.methods.base import ProjectorMethod
from guess_solo.methods.options import GuessPlusOptions, TunedOptions
from guess_solo.models.projector import create_projector
from guess_solo.options import Options


class BarlowTwinsTuned(ProjectorMethod):
    """Barlow Twins on two views or more. Its terms are means, so their weights suit any width."""

    options_class: ClassVar[type[Options]] = TunedOptions

    def require_views(self) -> None:
        if self.num_large_crops < 2 or self.num_small_crops:
            raise InputError(f"{self.cfg.method} needs two views or more, all of one size.")

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super().training_step(batch, batch_idx)
        _, views, _ = batch
        terms = self.weighted_terms(views, out)
        loss = torch.stack(list(terms.values())).sum()
        self.log_terms(ssl_loss=loss, **terms)
        return loss + out["loss"]

    def weighted_terms(self, views: list[Tensor], out: dict[str, Any]) -> dict[str, Tensor]:
        width = self.options.proj_output_dim
        terms = many_view_terms(*out["z"], lamb=self.options.redundancy_weight / width)
        return {"invariance": terms.invariance / width, "redundancy": terms.redundancy / width}


class GuessPlus(BarlowTwinsTuned):
    """The backbone is the autoencoder's encoder: a small decoder draws each view's sketch from it.

    Nothing is pseudo-whitened. The correlations' target is zero, as no other did better.
    """

    options_class = GuessPlusOptions

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        hidden = self.options.proj_hidden_dim
        self.decoder = create_projector(self.features_dim, hidden, SKETCH_WIDTH, depth=2)

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        return [*super().learnable_params, {"name": "decoder", "params": self.decoder.parameters()}]

    def weighted_terms(self, views: list[Tensor], out: dict[str, Any]) -> dict[str, Tensor]:
        outputs = self.decoder(torch.cat(out["feats"]))
        error = self.options.sketch_weight * sketch_error(outputs, torch.cat(views))
        return super().weighted_terms(views, out) | {"reconstruction": error}

"""Exemplar classification, a baseline for the orbit losses."""

from typing import Any

import torch
import torch.nn.functional as F
from omegaconf import DictConfig
from torch import Tensor, nn

from guess_solo.errors import InputError
from guess_solo.methods.base import CheckedMethod
from guess_solo.options import Options


class OrbitExemplar(CheckedMethod):
    """A linear head on the backbone names each view's orbit."""

    options_class = Options

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        if "num_orbits" not in cfg.data:
            raise InputError("orbit_exemplar needs its orbits counted: run guess-solo pretrain.")
        self.head = nn.Linear(self.features_dim, cfg.data.num_orbits)

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        return [*super().learnable_params, {"name": "head", "params": self.head.parameters()}]

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super().training_step(batch, batch_idx)
        orbits, _, _ = batch
        loss = F.cross_entropy(self.head(torch.cat(out["feats"])), orbits.repeat(2))
        self.log_terms(ssl_loss=loss)
        return loss + out["loss"]

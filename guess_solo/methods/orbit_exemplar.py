"""Exemplar classification, a baseline for the orbit losses."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.config import section
from guess_solo.errors import InputError
from guess_solo.methods.base import Method, Step


class OrbitExemplar(Method):
    """A linear head on the backbone names each view's orbit."""

    Options = section.Options  # type: ignore[assignment]
    needs_orbits = True

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        if "num_orbits" not in self.cfg.data:
            raise InputError("orbit_exemplar needs its orbits counted: set data.num_orbits.")
        self.head = nn.Linear(self.features_dim, self.cfg.data.num_orbits)

    def loss(self, step: Step) -> Tensor:
        return F.cross_entropy(self.head(torch.cat(step.features)), step.indices.repeat(2))

"""A new method: pull an image's two views together, and spread all images over the sphere.

guess-solo pretrain --config demo.yaml name=mine method=examples.new_loss:AlignAndSpread
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.losses import gather
from guess_solo.methods import Method, Step


class AlignAndSpread(Method):
    """The alignment and uniformity losses of Wang and Isola (2020)."""

    class Options(Method.Options):
        spread_weight: float = 1.0

    def loss(self, step: Step) -> dict[str, Tensor]:
        z_a, z_b = (F.normalize(gather(z).float()) for z in step.projections)
        distances = 2 - 2 * z_a @ z_a.T
        return {
            "alignment": (z_a - z_b).square().sum(dim=1).mean(),
            "spread": self.options.spread_weight * torch.exp(-2 * distances).mean().log(),
        }

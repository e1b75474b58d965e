"""Methods and targets as users write them, for `method=tests.outsiders:Class`."""

import torch
import torch.nn.functional as F
from torch import nn

from guess_solo.methods import Method, Options, Target, TargetMethod

# isort: split
from solo.methods import BarlowTwins
from solo.methods.base import BaseMethod, BaseMomentumMethod
from solo.utils.misc import omegaconf_select
from solo.utils.momentum import initialize_momentum_params


class Bare(Method):
    """No projector, one view or more, a parameter of its own, and a loss without names."""

    Options = Options
    min_views, max_views, takes_small_views = 1, None, True

    def __init__(self, cfg):
        super().__init__(cfg)
        self.goal = nn.Parameter(torch.ones(self.features_dim))

    def loss(self, step):
        return (torch.cat(step.features) - self.goal).square().mean()


class Copying(TargetMethod):
    def loss(self, step):
        return F.mse_loss(step.projections[0], self.target(step.views[0]))


class Learning(Target):
    learns = True

    def __init__(self, setup):
        super().__init__(setup)
        self.layer = nn.Linear(3, self.width)

    def encode(self, view, which=0):
        features = self.layer(view.mean(dim=(2, 3)))
        return features, features.square().mean()


class TooNarrow(Target):
    def forward(self, view):
        return view.mean(dim=(2, 3))


class Plain(BaseMethod):
    """As solo-learn's main branch has its users write one."""

    def __init__(self, cfg):
        super().__init__(cfg)
        self.alpha = cfg.method_kwargs.alpha
        self.head = nn.Linear(self.features_dim, cfg.method_kwargs.width)

    @staticmethod
    def add_and_assert_specific_cfg(cfg):
        cfg = super(Plain, Plain).add_and_assert_specific_cfg(cfg)
        cfg.method_kwargs.width = omegaconf_select(cfg, "method_kwargs.width", 5)
        return cfg

    @property
    def learnable_params(self):
        return [*super().learnable_params, {"params": self.head.parameters()}]

    def forward(self, images):
        out = super().forward(images)
        return out | {"z": self.head(out["feats"])}

    def training_step(self, batch, batch_idx):
        out = super().training_step(batch, batch_idx)
        return self.alpha * F.mse_loss(*out["z"]) + out["loss"]


class PlainMomentum(BaseMomentumMethod):
    def __init__(self, cfg):
        super().__init__(cfg)
        initialize_momentum_params(self.backbone, self.momentum_backbone)

    def momentum_forward(self, images):
        out = super().momentum_forward(images)
        return out | {"k": F.normalize(out["feats"])}

    def training_step(self, batch, batch_idx):
        out = super().training_step(batch, batch_idx)
        return F.mse_loss(out["feats"][0], out["momentum_k"][1]) + out["loss"]


class Doubled(BarlowTwins):
    def training_step(self, batch, batch_idx):
        return 2 * super().training_step(batch, batch_idx)

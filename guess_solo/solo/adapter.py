"""Slides our backbones, optimisers and schedules under a plain solo-learn method."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from guess_solo.losses.correlation import Correlation
from guess_solo.losses.whitening import correlation_of
from guess_solo.solo import release
from guess_solo.solo.discovery import IS_MAIN
from guess_solo.solo.module import BlockModule, Cost, SoloConfig, forward_flops, plain


class BaselineAdapter(BlockModule):
    """Comes between solo-learn's base class and its method, whose constructor then builds on it."""

    def __init__(self, cfg: SoloConfig) -> None:
        # The base class knows a fixed list of backbones. Give it one that costs neither memory
        # nor random numbers, and swap ours in before any subclass builds a head on it.
        placeholder = copy.deepcopy(cfg)
        placeholder.backbone = {"name": "resnet18"}
        placeholder.scheduler = {"name": cfg.scheduler.name, "interval": "epoch"}
        with torch.device("meta"):
            if IS_MAIN:
                super().__init__(placeholder)
            else:
                super().__init__(**release.base_arguments(placeholder))
        self._device = torch.get_default_device()  # Lightning has noted the meta device.
        self.start(self.add_and_assert_specific_cfg(cfg))  # Subclasses read their defaults from it.

        # Momentum methods build their second backbone from these. They would rework its stem if
        # main's name began with "resnet", or the release's held that word.
        self.base_model, self.backbone_args = self._build_backbone, plain(cfg, "backbone.kwargs")
        self.backbone_name, self.encoder_name = f"guess_solo/{cfg.backbone.name}", "guess_solo"

    def _build_backbone(self, *_: Any, **__: Any) -> nn.Module:
        return self.architecture.build()

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        backbone, *others = super().learnable_params
        return [backbone | {"name": "backbone"}, *others]  # The release logs it as "encoder".

    def _base_shared_step(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        out = super()._base_shared_step(images, targets)
        # Without a label in the batch, the online probe's mean loss is 0 / 0.
        out["loss"] = torch.where((targets >= 0).any(), out["loss"], 0)
        return out

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        out = super().training_step(batch, batch_idx)
        self.probe_loss = out["loss"].detach().clone()
        self.last_features = out["feats"][0].detach()
        return out

    def _momentum_networks(self) -> list[nn.Module]:
        return [momentum for _, momentum in getattr(self, "momentum_pairs", ())]

    def backbones(self) -> Iterable[nn.Module]:
        return [self.backbone, *self._momentum_networks()[:1]]

    def cost(self) -> Cost:
        teacher = nn.Sequential(*self._momentum_networks()[:2])
        more = sum(forward_flops(teacher, shape, self.device) for shape in self.view_shapes)
        return Cost(super().cost().each_epoch + more)

    def correlations(self, views: list[Tensor]) -> dict[str, Correlation | Tensor]:
        if not hasattr(self, "projector"):
            return {}
        return {"C": correlation_of(*(self.projector(self.backbone(view)) for view in views[:2]))}

"""solo-learn's `BaseMethod`, taking main's config and our backbones on either version."""

import copy
import math
from functools import partial
from typing import Any

import solo
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from guess_solo.errors import InputError
from guess_solo.host import release
from guess_solo.host.backbones import build_backbone, plain
from guess_solo.host.discovery import IS_MAIN
from guess_solo.host.optimizers import create_optimizer
from guess_solo.host.schedules import Schedule

FORMAT_VERSION = 1
"""Of checkpoints and run folders. A change to either needs a new number and a migration."""

CHECKPOINT_KEY = "guess_solo"


class Foundation(solo.methods.BaseMethod):
    """Sits directly on solo-learn's base class, under our methods and its baselines alike."""

    def __init__(self, cfg: DictConfig) -> None:
        # The base class knows a fixed list of backbones. Give it one that costs neither memory
        # nor random numbers, and swap ours in before any subclass builds a head on it.
        placeholder = copy.deepcopy(cfg)
        placeholder.backbone = {"name": "resnet18"}
        placeholder.scheduler = {"name": cfg.scheduler.name, "interval": "epoch"}
        with torch.device("meta"):
            if IS_MAIN:
                super().__init__(placeholder)
                self.add_and_assert_specific_cfg(cfg)  # Subclasses read their defaults from it.
            else:
                super().__init__(**release.base_arguments(placeholder))
        self.cfg = cfg
        self.schedule = Schedule.parse(plain(cfg, "scheduler"), "scheduler")

        self.backbone = build_backbone(cfg)
        self.features_dim = self.backbone.num_features
        self.classifier = nn.Linear(self.features_dim, self.num_classes)  # type: ignore[arg-type]
        # Momentum methods build their second backbone from these. They would rework its stem if
        # main's name began with "resnet", or the release's held that word.
        self.base_model = partial(_second_backbone, cfg)
        self.backbone_name, self.encoder_name = f"guess_solo/{cfg.backbone.name}", "guess_solo"

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        backbone, *others = super().learnable_params
        return [backbone | {"name": "backbone"}, *others]  # The release logs it as "encoder".

    def require_views(self) -> None:
        """Most methods take two, and no small ones."""
        if (self.num_large_crops, self.num_small_crops) != (2, 0):
            raise InputError(f"{self.cfg.method} needs augmentations with two views of one size.")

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

    def log_terms(self, **terms: Tensor) -> None:
        metrics = {f"train_{name}": value for name, value in terms.items()}
        self.log_dict(metrics, on_epoch=True, sync_dist=True)

    def configure_optimizers(self) -> dict[str, Any]:
        optimizer = create_optimizer(
            self.optimizer,
            self.learnable_params,
            self.cfg.optimizer.get("exclude_bias_n_norm_wd", False),
            may_fuse=not self.trainer.gradient_clip_val,  # Lightning cannot clip for a fused one.
            lr=self.lr,
            weight_decay=self.weight_decay,
            **plain(self.cfg, "optimizer.kwargs"),
        )
        steps = self.trainer.estimated_stepping_batches
        batches = self.trainer.num_training_batches
        steps_per_epoch = max(1, math.ceil(batches / self.trainer.accumulate_grad_batches))
        scheduler = self.schedule.attach(optimizer, steps_per_epoch, steps)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = {
            "format_version": FORMAT_VERSION,
            "solo_learn": "main" if IS_MAIN else "1.0.2",
            "config": plain(self.cfg, ""),
            "finished": self.trainer.global_step >= self.trainer.estimated_stepping_batches,
        }


def _second_backbone(cfg: DictConfig, *_: Any, **__: Any) -> nn.Module:
    return build_backbone(cfg)


if IS_MAIN:
    BaseMethod: Any = Foundation
else:

    class BaseMethod(  # type: ignore[no-redef]
        release.MainNames, release.Lightning2Hooks, release.StepsThroughForward, Foundation
    ):
        """The base class of our methods."""

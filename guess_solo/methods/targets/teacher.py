"""Frozen pretrained networks as a target."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guess_solo.config.teacher import Teacher
from guess_solo.config.views import View
from guess_solo.data.image_set import ImageSet
from guess_solo.data.preprocessing import PlainImages
from guess_solo.losses.batch import gather, standardise
from guess_solo.methods.targets.base import Setup, Target
from guess_solo.runs.networks import build_teachers, fetch_weights
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import Cost

log = logging.getLogger(__name__)

BATCH_SIZE = 32
CENTRED_ON = 512
"""The images that give the features' mean, where those of all are not kept."""


class Pretrained(Target):
    """The networks of the `teacher` section. With a `width`, a random matrix maps to that."""

    has_weights: Tensor
    projection: Tensor

    def __init__(self, setup: Setup, may_keep: bool = False) -> None:
        super().__init__(setup)
        self.settings = Teacher.parse(setup.config.get("teacher", {}), "teacher")
        first, channels = setup.config["augmentations"][0], setup.architecture.channels
        # solo-learn's own script leaves the normalisation out, and takes nearly this one.
        mean = tuple(first.get("mean") or [0.45] * channels)
        std = tuple(first.get("std") or [0.23] * channels)
        self.teachers = build_teachers(self.settings, setup.architecture.size, (mean, std))
        size = self.settings.size or setup.architecture.size
        self.whole = View(crop_size=size, num_crops=1, mean=mean, std=std)
        self.keeps = may_keep and self.settings.view == "whole"
        self.kept: Tensor | None = None
        """The standardised features of each whole image, or of each orbit's canonical one."""
        self.register_buffer("has_weights", torch.tensor(False))
        matrix = torch.randn(self.teachers.num_features, self.width)
        self.register_buffer("projection", matrix)

    def forward(self, view: Tensor) -> Tensor:
        return self.teachers(view) @ self.projection

    @torch.no_grad()
    def features(
        self, views: Sequence[Tensor], indices: Tensor | None = None
    ) -> tuple[Sequence[Tensor], Tensor]:
        if indices is None:
            return super().features(views)
        described = [
            self.teachers(view) if self.kept is None else self.kept[indices] for view in views
        ]
        return described, views[0].new_zeros(())

    @torch.no_grad()
    def describe(self, view: Tensor, indices: Tensor) -> Tensor:
        """The standardised features of the whole batch, on every rank."""
        if self.kept is None:
            return standardise(self.teachers(view))
        return gather(self.kept[indices].float())

    def cost(self, views: int) -> Cost:
        return Cost(0, super().cost(1).each_epoch) if self.keeps else super().cost(views)

    def callbacks(self) -> list[pl.Callback]:
        return [Preparation(self)]


class Preparation(pl.Callback):
    """Gets a new block's teachers their weights, and shows them the images once."""

    def __init__(self, target: Pretrained) -> None:
        self.target = target

    def on_train_start(self, trainer: Any, pl_module: pl.LightningModule) -> None:
        target, images = self.target, getattr(trainer.datamodule, "train", None)
        if not target.has_weights:
            fetch_weights(target.teachers, target.settings)
            target.has_weights.fill_(True)
            if isinstance(images, ImageSet):  # Only our own data module has whole images.
                self._look_at(images, trainer)
        if target.kept is not None:
            target.kept = target.kept.to(pl_module.device)

    @torch.no_grad()
    def _look_at(self, images: ImageSet, trainer: Any) -> None:
        target, device = self.target, trainer.strategy.root_device
        images = _one_an_orbit(images if target.keeps else images.some_orbits(CENTRED_ON))
        log.info("Computing the teacher's features of %d images", len(images))

        share = slice(trainer.global_rank, None, trainer.world_size)
        workers = trainer.datamodule.num_workers
        batches = PlainImages(images.select(share), target.whole).loader(
            BATCH_SIZE, workers, device
        )
        raw = torch.zeros(len(images), target.teachers.num_features, device=device)
        with trainer.precision_plugin.forward_context():
            raw[share] = torch.cat([target.teachers.raw(batch) for batch, _ in batches])
        raw = trainer.strategy.reduce(raw, reduce_op="sum")
        target.teachers.centre.copy_(raw.mean(dim=0))
        if target.keeps:
            features = target.teachers.balanced(raw)
            deviation, mean = torch.std_mean(features, dim=0, correction=0)
            target.kept = ((features - mean) / (deviation + 1e-6)).half()

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self.target.kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.target.kept = state_dict["kept"]


def _one_an_orbit(images: ImageSet) -> ImageSet:
    firsts = np.unique(images.orbit_numbers(), return_index=True)[1]
    return images.select(images.canonical_rows()[firsts])

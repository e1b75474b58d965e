"""Fine-tuning on labels, which is the one method whose backbone sees them."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.config import section
from guess_solo.config.data import Probability
from guess_solo.data.image_set import UNLABELLED
from guess_solo.methods.base import Step
from guess_solo.methods.distil import Student
from guess_solo.solo.module import plain


class Finetune(Student):
    """Trains the backbone on labels. Any teachers stay frozen, to be joined to it afterwards."""

    class Options(section.Options):
        label_smoothing: Probability = 0.1

    uses_labels = True

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        if plain(self.cfg, "teacher").get("networks"):
            self.add_teachers(may_keep=False)
        self.head = nn.Linear(self.features_dim, self.num_classes)
        nn.init.zeros_(self.head.weight)  # A random head would first send noise into the backbone.

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        groups = super().learnable_params
        return [g | {"lr": self.classifier_lr} if g["name"] == "head" else g for g in groups]

    def loss(self, step: Step) -> Tensor:
        if self.targets():
            self.track(step)
        logits, labels = self.head(torch.cat(step.features)), step.labels.repeat(len(step.features))
        smoothing = self.options.label_smoothing
        each = F.cross_entropy(
            logits, labels, ignore_index=UNLABELLED, reduction="none", label_smoothing=smoothing
        )
        return each.mean()

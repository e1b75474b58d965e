"""A student that learns the features of frozen teachers."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from guess_solo.config import section
from guess_solo.losses.distillation import distillation_errors
from guess_solo.methods.base import Method, Step
from guess_solo.methods.targets.base import Setup
from guess_solo.methods.targets.teacher import Pretrained
from guess_solo.solo.module import Cost, plain


class Student(Method):
    """A method whose checkpoint holds all that `runs.networks` needs to join its teachers."""

    min_views, max_views = 1, None
    trains_on_all_features = True

    def add_teachers(self, may_keep: bool) -> None:
        setup = Setup(self.architecture, 0, self.options, plain(self.cfg))
        self.target = Pretrained(setup, may_keep).requires_grad_(False).eval()
        self.statistics = nn.BatchNorm1d(self.features_dim, momentum=0.05, affine=False)

    def track(self, step: Step) -> None:
        self.statistics(torch.cat(step.features).detach().float())


class Distil(Student):
    """A linear head predicts the teachers' features, and the backbone copies their similarities."""

    class Options(section.Options):
        similarity_weight: NonNegativeFloat = 10

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        self.add_teachers(may_keep=True)
        self.head = nn.Linear(self.features_dim, self.target.teachers.num_features)

    def loss(self, step: Step) -> dict[str, Tensor]:
        self.track(step)
        errors = [
            distillation_errors(
                features, self.head(features), self.target.describe(view, step.indices)
            )
            for features, view in zip(step.features, step.views, strict=True)
        ]
        prediction, similarity = (torch.stack(term).mean() for term in zip(*errors, strict=True))
        return {"prediction": prediction, "similarity": self.options.similarity_weight * similarity}

    def cost(self) -> Cost:
        target = self.target.cost(self.num_crops)
        return Cost(self.cost_with(self.head).each_epoch + target.each_epoch, target.before)

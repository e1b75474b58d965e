"""GUESS with a momentum teacher and small views.

guess-solo pretrain --config guess_cpu.yaml name=momentum augmentations=multicrop \
    method=examples.momentum_teacher:MomentumGuess data.dataset=digits
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from guess_solo.losses import pseudo_whitening_loss
from guess_solo.methods import Step, TargetMethod


class MomentumGuess(TargetMethod):
    """Each view's projection is compared with the teacher's of every other large view.

    The teacher is a moving average of the backbone and the projector. `TargetMethod` brings the
    autoencoder, and has `AutoencoderPretraining` train it on the large views.
    """

    class Options(TargetMethod.Options):
        beta: float = 0.01
        tau: float = 0.99

    takes_small_views = True

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        self.teacher = copy.deepcopy(self.student()).requires_grad_(False)

    def student(self) -> nn.Sequential:
        return nn.Sequential(self.backbone, self.projector)

    def backbones(self) -> Iterable[nn.Module]:
        """The networks that get any starting weights."""
        return [*super().backbones(), self.teacher[0]]

    def loss(self, step: Step) -> Tensor:
        large_views = step.views[: self.num_large_crops]
        with torch.no_grad():
            taught = [self.teacher(view) for view in large_views]
            h_a, h_b = (self.target(view) for view in large_views)
        losses = [
            pseudo_whitening_loss(z, teachers_z, h_a, h_b, self.options.beta)
            for view, z in enumerate(step.projections)
            for teachers_view, teachers_z in enumerate(taught)
            if view != teachers_view
        ]
        return torch.stack(losses).mean()

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        pairs = zip(self.teacher.parameters(), self.student().parameters(), strict=True)
        for average, latest in pairs:
            average.lerp_(latest, 1 - self.options.tau)

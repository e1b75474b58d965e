"""A new target for GUESS: random features of a thumbnail, in place of the autoencoder's latents.

guess-solo pretrain --config demo.yaml name=mine method_kwargs.target=examples.new_target:Thumbnail
"""

import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.methods import Setup, Target


class Thumbnail(Target):
    class Options(Target.Options):
        side: int = 8

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        channels, _, _ = self.shape
        self.mix = nn.Linear(channels * self.options.side**2, self.width)

    def forward(self, view: Tensor) -> Tensor:
        thumbnails = F.adaptive_avg_pool2d(view, self.options.side)
        return self.mix(thumbnails.flatten(1)).cos()

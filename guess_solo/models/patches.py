"""Features that need no training: the responses to some of the data's own patches.

The idea is that of Coates, Lee and Ng (2011) and of Thiry, Arbel, Belilovsky and Oyallon (2021).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FILTERS, SIDE, CELLS = 256, 5, 2
WIDTH = 2 * FILTERS * CELLS**2
THRESHOLD = 0.5
FLOOR = 0.01
"""Added to each variance before whitening, as a share of their mean."""
SAMPLED_PATCHES, AT_ONCE = 100_000, 8


class PatchFeatures(nn.Module):
    """The responses to whitened patches of `images`, or their first `width` components."""

    mean: Tensor
    components: Tensor | None

    @torch.no_grad()
    def __init__(self, images: Tensor, width: int = WIDTH, seed: int = 0) -> None:
        super().__init__()
        generator, channels = torch.Generator().manual_seed(seed), images.shape[1]
        every = images.unfold(2, SIDE, 1).unfold(3, SIDE, 1).movedim(1, 3)
        places = [
            torch.randint(n, (SAMPLED_PATCHES,), generator=generator) for n in every.shape[:3]
        ]
        patches = every[tuple(places)].flatten(1)
        variances, axes = torch.linalg.eigh(patches.T.cov())
        whitening = axes * (variances + FLOOR * variances.mean() + 1e-12).rsqrt() @ axes.T
        centre = patches.mean(dim=0)
        filters = F.normalize((patches[:FILTERS] - centre) @ whitening) @ whitening

        self.filters = nn.Conv2d(channels, FILTERS, SIDE)
        self.filters.weight.copy_(filters.view_as(self.filters.weight))
        self.filters.bias = nn.Parameter(-filters @ centre)
        self.register_buffer("components", None)
        if width < WIDTH:
            features = self(images)
            self.register_buffer("mean", features.mean(dim=0))
            self.components = torch.linalg.eigh(features.T.cov()).eigenvectors[:, -width:]

    def forward(self, images: Tensor) -> Tensor:
        features = torch.cat([self._pooled(self.filters(few)) for few in images.split(AT_ONCE)])
        return features if self.components is None else (features - self.mean) @ self.components

    def _pooled(self, responses: Tensor) -> Tensor:
        signs = responses - THRESHOLD, -THRESHOLD - responses
        cell = [side // CELLS for side in responses.shape[2:]]
        return (
            torch.cat([F.avg_pool2d(responses.relu_(), cell) for responses in signs], 1)
            .flatten(1)
            .sqrt()
        )

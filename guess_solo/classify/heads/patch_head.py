"""A linear head on an image's patches, which learns from clicks where the subject is.

It scores each patch for each clicked class, against the ground. All of an image's scores compete in
one softmax, and a click asks that its own class wins near it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

CLICK_SPREAD = 0.075
"""How far the telling patch may lie from a click: a standard deviation, as a share of the side."""
WEIGHT_DECAY, STEPS = 0.003, 30


class PatchHead(NamedTuple):
    weight: Tensor
    """Channels x clicked classes."""
    bias: Tensor
    grid: tuple[int, int]
    """The rows and columns of an image's patches."""

    @classmethod
    def fit(cls, patches: Tensor, clicks: Sequence[Tensor], targets: Tensor) -> Self:
        """Fit on N x H x W x C `patches`, whose images have the N x classes `targets`.

        Each image's `clicks` are K x 2 shares of the way across and down. An image without any is
        all ground, and at least one must have some.
        """
        _, height, width, _ = patches.shape
        owners = torch.tensor([image for image, own in enumerate(clicks) for _ in own])
        targets = targets[:, targets[owners].any(dim=0)]
        counts = torch.tensor([len(own) for own in clicks])
        near_click = _log_closeness(torch.cat(list(clicks)), height, width).log_softmax(dim=1)
        prior = near_click[..., None].masked_fill(~targets[owners, None], -1e4)
        rows = patches.flatten(1, 2)
        of_ground = torch.tensor(math.log(rows.shape[1]))

        weight = torch.zeros(rows.shape[2], targets.shape[1], requires_grad=True)
        bias = torch.zeros(targets.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([weight, bias], max_iter=STEPS, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            scores = rows @ weight + bias
            of_all = scores.logsumexp(dim=(1, 2)).logaddexp(of_ground)
            of_clicks = (scores[owners] + prior).logsumexp(dim=(1, 2)) / counts[owners]
            wanted = of_clicks.sum() + of_ground * (counts == 0).sum()
            value = (of_all.sum() - wanted) / len(rows) + WEIGHT_DECAY * weight.square().sum() / 2
            value.backward()
            return value.detach()

        optimiser.step(loss)
        return cls(weight.detach(), bias.detach(), (height, width))

    def is_close(self, other: "PatchHead") -> bool:
        """Whether both are of the same clicks, but for another machine's rounding."""
        if self.weight.shape != other.weight.shape:
            return False
        return bool((self.weight - other.weight).norm() <= 0.01 * self.weight.norm())

    def heat(self, patches: Tensor) -> Tensor:
        """N x H x W: the odds that the subject is at each patch, over those at the likeliest."""
        scores = (patches @ self.weight + self.bias).logsumexp(dim=3)[:, None]
        around = F.avg_pool2d(scores, 3, stride=1, padding=1, count_include_pad=False)
        smooth = (scores + around)[:, 0] / 2
        return (smooth - smooth.amax(dim=(1, 2), keepdim=True)).exp()


def near_clicks(heat: Tensor, clicks: Sequence[Tensor]) -> Tensor:
    """N x H x W maps with their peaks near each image's `clicks`, if it has any."""
    logs = heat.clamp(min=1e-30).log()
    for image, own in enumerate(clicks):
        if len(own):
            logs[image] += _log_closeness(own, *heat.shape[1:]).amax(dim=0).view_as(heat[0])
    return (logs - logs.amax(dim=(1, 2), keepdim=True)).exp()


def _log_closeness(clicks: Tensor, height: int, width: int) -> Tensor:
    """K x (H * W), for K x 2 `clicks`."""
    return -0.5 * (torch.cdist(clicks, patch_centres(height, width)) / CLICK_SPREAD).square()


def patch_centres(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """(H * W) x 2: how far across and down the image each patch's centre lies."""
    centres = [((x + 0.5) / width, (y + 0.5) / height) for y in range(height) for x in range(width)]
    return torch.tensor(centres, device=device)


def peaks(heat: Tensor) -> Tensor:
    """N x 2: how far across and down each of N x H x W maps is hottest."""
    centres = patch_centres(heat.shape[1], heat.shape[2], heat.device)
    return centres[heat.flatten(1).argmax(dim=1)]

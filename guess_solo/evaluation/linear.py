"""The protocol's linear probe, on features that were computed once."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import trange

from guess_solo.evaluation.features import Features

BATCH_SIZE = 1024
FIRST_RATE, LAST_RATE = 1e-3, 1e-6
WEIGHT_DECAY = 1e-6
MIN_STEPS_PER_EPOCH = 10
"""A small training set takes smaller batches, or the rate would decay before the probe fits."""


class Probes(NamedTuple):
    """A linear classifier for each block. Features are blocks x N x D."""

    mean: Tensor
    deviation: Tensor
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.mT, (features - self.mean) / self.deviation, self.weight.mT)


@torch.enable_grad()
def fit_probes(train: Features, num_classes: int, epochs: int) -> Probes:
    """Fit a classifier on each block's standardised features, all in one loop."""
    deviation, mean = torch.std_mean(train.vectors, dim=1, correction=0, keepdim=True)
    is_varying = deviation > 1e-6 * deviation.amax(dim=2, keepdim=True)
    deviation = torch.where(is_varying, deviation, math.inf)
    inputs = (train.vectors - mean).div_(deviation)
    blocks, size, width = inputs.shape

    # The problem is convex, so zeros are as good a start as any.
    weight = inputs.new_zeros(blocks, num_classes, width, requires_grad=True)
    bias = inputs.new_zeros(blocks, num_classes, 1, requires_grad=True)
    optimizer = torch.optim.Adam([weight, bias], FIRST_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    decay = (LAST_RATE / FIRST_RATE) ** (1 / max(1, epochs - 1))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, decay)

    batch_size = min(BATCH_SIZE, math.ceil(size / MIN_STEPS_PER_EPOCH))
    generator = torch.Generator().manual_seed(0)
    for _ in trange(epochs, desc="Linear probe", disable=None, leave=False):
        for rows in torch.randperm(size, generator=generator).to(inputs.device).split(batch_size):
            logits = torch.baddbmm(bias, weight, inputs.index_select(1, rows).mT)
            labels = train.labels[rows].expand(blocks, -1)
            optimizer.zero_grad()
            # CUDA refuses to add these up itself once a training has asked for determinism.
            (F.cross_entropy(logits, labels, reduction="none").sum() / len(rows)).backward()
            optimizer.step()
        scheduler.step()
    return Probes(mean, deviation, weight.detach(), bias.detach())

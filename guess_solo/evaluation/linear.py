"""The protocol's linear probe, on features that were computed once."""

import math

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


@torch.enable_grad()
def linear_logits(train: Features, queries: Tensor, num_classes: int, epochs: int) -> Tensor:
    """Fit a classifier on `train`, standardised by its own statistics, and apply it."""
    deviation, mean = torch.std_mean(train.vectors, dim=0, correction=0)
    deviation = torch.where(deviation > 1e-6 * deviation.max(), deviation, math.inf)
    inputs = (train.vectors - mean) / deviation

    # The problem is convex, so zeros are as good a start as any.
    weight = inputs.new_zeros(num_classes, inputs.shape[1], requires_grad=True)
    bias = inputs.new_zeros(num_classes, requires_grad=True)
    optimizer = torch.optim.Adam([weight, bias], FIRST_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    decay = (LAST_RATE / FIRST_RATE) ** (1 / max(1, epochs - 1))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, decay)

    batch_size = min(BATCH_SIZE, math.ceil(len(inputs) / MIN_STEPS_PER_EPOCH))
    generator = torch.Generator().manual_seed(0)
    for _ in trange(epochs, desc="Linear probe", disable=None, leave=False):
        order = torch.randperm(len(inputs), generator=generator).to(inputs.device)
        for rows in order.split(batch_size):
            logits = F.linear(inputs.index_select(0, rows), weight, bias)
            optimizer.zero_grad()
            F.cross_entropy(logits, train.labels[rows]).backward()
            optimizer.step()
        scheduler.step()
    return F.linear((queries - mean) / deviation, weight, bias).detach().cpu()

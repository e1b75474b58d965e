"""The papers' linear probe and nearest neighbours, by which methods are compared."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.messages import with_progress

SIMILARITIES_AT_ONCE = 2**24
TIE_BREAK = 1e-6

BATCH_SIZE = 1024
FIRST_RATE, LAST_RATE = 1e-3, 1e-6
WEIGHT_DECAY = 1e-6
MIN_STEPS_PER_EPOCH = 10
"""A small training set takes smaller batches, or the rate would decay before the probe fits."""


class Linear(NamedTuple):
    """A linear classifier for each block. Features are blocks x N x D."""

    mean: Tensor
    deviation: Tensor
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.mT, (features - self.mean) / self.deviation, self.weight.mT)


@torch.enable_grad()
def fit_probes(
    features: Tensor, labels: Tensor, num_classes: int, epochs: int, weights: Tensor | None = None
) -> Linear:
    """Fit a classifier on each block's standardised features (blocks x N x D), in one loop.

    The papers' protocol has no `weights` for the classes.
    """
    labels = labels.to(features.device)
    weights = None if weights is None else weights.to(features.device)
    deviation, mean = torch.std_mean(features, dim=1, correction=0, keepdim=True)
    is_varying = deviation > 1e-6 * deviation.amax(dim=2, keepdim=True)
    deviation = torch.where(is_varying, deviation, math.inf)
    inputs = (features - mean).div_(deviation)
    blocks, size, width = inputs.shape

    # The problem is convex, so zeros are as good a start as any.
    weight = inputs.new_zeros(blocks, num_classes, width, requires_grad=True)
    bias = inputs.new_zeros(blocks, num_classes, 1, requires_grad=True)
    optimizer = torch.optim.Adam([weight, bias], FIRST_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    decay = (LAST_RATE / FIRST_RATE) ** (1 / max(1, epochs - 1))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, decay)

    batch_size = min(BATCH_SIZE, math.ceil(size / MIN_STEPS_PER_EPOCH))
    generator = torch.Generator().manual_seed(0)
    for _ in with_progress(range(epochs), "Linear probe", epochs):
        for rows in torch.randperm(size, generator=generator).to(inputs.device).split(batch_size):
            logits = torch.baddbmm(bias, weight, inputs.index_select(1, rows).mT)
            truth = labels[rows].expand(blocks, -1)
            optimizer.zero_grad()
            # CUDA refuses to add these up itself once a training has asked for determinism.
            (F.cross_entropy(logits, truth, weights, reduction="none").sum() / len(rows)).backward()
            optimizer.step()
        scheduler.step()
    return Linear(mean, deviation, weight.detach(), bias.detach())


def knn_logits(
    features: Tensor, labels: Tensor, queries: Tensor, num_classes: int, k: int
) -> Tensor:
    """The logarithm of each class's count among the k nearest by cosine, in chunks of queries.

    Classes with equal counts, zero included, are ordered by their nearest member.
    """
    labels, order = labels.to(features.device).sort(stable=True)
    bank = F.normalize(features[order].float())
    class_sizes = labels.bincount(minlength=num_classes).tolist()

    logits = []
    for chunk in F.normalize(queries.float()).split(max(1, SIMILARITIES_AT_ONCE // len(bank))):
        similarities = chunk @ bank.T
        neighbours = labels[similarities.topk(min(k, len(bank))).indices]
        counts = F.one_hot(neighbours, num_classes).sum(dim=1)
        nearest = torch.stack([_highest(s) for s in similarities.split(class_sizes, dim=1)], dim=1)
        logits.append(torch.log(counts.cpu() + TIE_BREAK * (2 + nearest.cpu().double())))
    return torch.cat(logits)


def _highest(similarities: Tensor) -> Tensor:
    if similarities.shape[1] == 0:
        return similarities.new_full((len(similarities),), -1.5)  # Below any cosine.
    return similarities.amax(dim=1)


def protocol_logits(
    features: Tensor, labels: Tensor, queries: Tensor, num_classes: int, epochs: int, k: int
) -> dict[str, Tensor]:
    """The `linear` probe's and `knn`'s logits, each as blocks x N x classes on the CPU."""
    pairs = zip(features, queries, strict=True)
    return {
        "linear": fit_probes(features, labels, num_classes, epochs)(queries).cpu(),
        "knn": torch.stack([knn_logits(x, labels, asked, num_classes, k) for x, asked in pairs]),
    }

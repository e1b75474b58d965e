"""The protocol's nearest-neighbour classifier."""

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.evaluation.features import Features

SIMILARITIES_AT_ONCE = 2**24
TIE_BREAK = 1e-6


def knn_logits(train: Features, queries: Tensor, num_classes: int, k: int) -> Tensor:
    """The logarithm of each class's count among the k nearest by cosine, in chunks of queries.

    Classes with equal counts, zero included, are ordered by their nearest member.
    """
    order = train.labels.argsort(stable=True)
    bank, labels = F.normalize(train.vectors[order].float()), train.labels[order]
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

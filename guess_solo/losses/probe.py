"""The loss and the accuracy of the online probe, a linear classifier that trains alongside."""

import torch
import torch.nn.functional as F
from torch import Tensor


def score_probe(logits: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
    """The means over the views, with accuracies in percent. A label of -1 is none."""
    losses = [F.cross_entropy(own, labels, ignore_index=-1) for own in logits]
    # Without a label in the batch, the mean is 0 / 0.
    loss = torch.where((labels >= 0).any(), torch.stack(losses).sum() / len(losses), 0)
    best = torch.stack(logits).detach().topk(min(5, logits[0].shape[1])).indices
    hits = 100 * (best == labels[:, None]).float().mean(dim=(0, 1))
    return {"class_loss": loss, "acc1": hits[0], "acc5": hits.sum()}

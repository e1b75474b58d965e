"""A frozen backbone's features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm


class Features(NamedTuple):
    vectors: Tensor
    labels: Tensor


@torch.no_grad()
def extract_features(backbone: nn.Module, loader: DataLoader, device: torch.device) -> Features:
    """One pass in fp32, so that a score does not depend on the precision that a machine has."""
    backbone.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    vectors, labels = [], []
    for images, targets in tqdm(loader, desc="Features", disable=None, leave=False):
        vectors.append(backbone(images.to(device, non_blocking=True)))
        labels.append(targets)
    return Features(torch.cat(vectors), torch.cat(labels).to(device))

"""A frozen backbone's features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm


class Features(NamedTuple):
    vectors: Tensor
    labels: Tensor


def frozen(backbone: nn.Module, device: torch.device) -> nn.Module:
    return backbone.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def extract_features(backbone: nn.Module, loader: DataLoader, device: torch.device) -> Tensor:
    """One pass in fp32, so that a score does not depend on the precision that a machine has."""
    frozen(backbone, device)
    batches = tqdm(loader, desc="Features", disable=None, leave=False)
    return torch.cat([backbone(images.to(device, non_blocking=True)) for images, _ in batches])

"""A frozen backbone's features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from guess_solo.config.hardware import autocast, choose_device, choose_precision, memory_format
from guess_solo.config.schema import Config
from guess_solo.models.sizes import Shape

PIXELS_A_BATCH = 2**18
MIN_BATCH = 16


class Features(NamedTuple):
    vectors: Tensor
    labels: Tensor


def batch_size_for(shape: Shape) -> int:
    return max(MIN_BATCH, PIXELS_A_BATCH // (shape[1] * shape[2]))


def in_precision(cfg: Config) -> torch.autocast:
    """By default fp32, so that a score does not depend on the precision that a machine has."""
    device, asked = choose_device(cfg), {"precision": cfg.evaluation.precision}
    return autocast(device, choose_precision(cfg.model_copy(update=asked), device))


def frozen(backbone: nn.Module, device: torch.device) -> nn.Module:
    return backbone.eval().to(device, memory_format=memory_format(device))  # type: ignore[call-overload]


@torch.no_grad()
def extract_features(backbone: nn.Module, loader: DataLoader, device: torch.device) -> Tensor:
    frozen(backbone, device)
    batches = tqdm(loader, desc="Features", disable=None, leave=False)
    inputs = (x.to(device, non_blocking=device.type == "cuda") for x, _ in batches)
    return torch.cat([backbone(x).float() for x in inputs])

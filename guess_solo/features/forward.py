"""One network's pass over framed images, in batches and a precision that suit its device."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.config.hardware import is_half, scoring
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.errors import NotFinite
from guess_solo.messages import log

PIXELS_A_BATCH, MIN_BATCH, MAX_BATCH = 2**18, 16, 256
PIXELS_A_CUDA_BATCH, MAX_CUDA_BATCH = 2**24, 4096
BYTES_A_PIXEL = 2048
"""Twice what a ResNet's first stage holds in fp32, if its stem does not shrink the image."""
JUDGED_IMAGES, MIN_HALF_LIKENESS = 8, 0.99


def batch_size(device: torch.device, pixels_an_image: int) -> int:
    """What stays in a CPU's cache, or what a GPU has free memory for."""
    if device.type == "cpu":
        return min(MAX_BATCH, max(MIN_BATCH, PIXELS_A_BATCH // pixels_an_image))
    if device.type != "cuda":
        return MAX_BATCH
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    pixels = min(PIXELS_A_CUDA_BATCH, (free + cached) // BYTES_A_PIXEL)
    return min(MAX_CUDA_BATCH, max(1, pixels // pixels_an_image))


@dataclass
class Forward:
    """A network's pass. It halves a batch that does not fit, and leaves fp16 if that fails."""

    network: nn.Module
    preprocessing: Preprocessing
    device: torch.device
    precision: str
    largest_batch: int = MAX_CUDA_BATCH
    is_judged: bool = False

    @torch.no_grad()
    def __call__(self, framed: np.ndarray) -> np.ndarray:
        """N x D finite features of N x H x W x C pixels, which go to the device as they are."""
        if self._is_half() and not self.is_judged:
            self._judge_half(framed[:JUDGED_IMAGES])
        features = self._in_batches(framed, self.precision).numpy()
        if np.isfinite(features).all():
            return features
        if not self._is_half():
            raise NotFinite("The block's features are not finite: its training diverged.")
        self._leave_half()
        return self(framed)

    def _is_half(self) -> bool:
        return is_half(self.device, self.precision)

    def _judge_half(self, sample: np.ndarray) -> None:
        """An overflow inside the network need not show as an infinite feature."""
        half, exact = (self._in_batches(sample, kind) for kind in (self.precision, "32-true"))
        is_alike = F.cosine_similarity(half, exact) >= MIN_HALF_LIKENESS
        is_blank = ~(half.any(dim=1) | exact.any(dim=1))
        self.is_judged = True
        if not (is_alike | is_blank).all():
            self._leave_half()

    def _leave_half(self) -> None:
        log.info("This network is not exact enough in half precision, so it runs in fp32.")
        self.precision = "32-true"

    def _in_batches(self, framed: np.ndarray, precision: str) -> Tensor:
        while True:
            size = min(self.largest_batch, len(framed))
            try:
                batches = (framed[start : start + size] for start in range(0, len(framed), size))
                return torch.cat([self._features(batch, precision) for batch in batches])
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.largest_batch = size // 2

    def _features(self, framed: np.ndarray, precision: str) -> Tensor:
        inputs = self.preprocessing.normalise(framed, self.device)
        with scoring(self.device, precision):
            return self.network(inputs).float().cpu()

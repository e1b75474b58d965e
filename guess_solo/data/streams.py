"""The order in which a block sees its images, and the seeds of their views.

A stream is a seed's sequence of batches. It depends on the seed and the epoch alone, so it is the
same for any number of workers or ranks, after a resume, and in whichever block reads it.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch.utils.data import DistributedSampler

Draw = tuple[int, int]
"""An image's index, and the seed of its views."""


class Streams(DistributedSampler[Draw]):
    """One rank's share of the streams of `seeds`, which take turns batch by batch.

    A stream passes over the `size` images again and again. An epoch is one pass, or `epoch_size`
    draws, less any incomplete last batch. Its base class tells Lightning not to split it again.
    """

    def __init__(
        self,
        size: int,
        seeds: Sequence[int],
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        epoch_size: int | None = None,
    ) -> None:
        self.size, self.seeds, self.rank, self.epoch_size = size, seeds, rank, epoch_size or size
        self.shape = (self.epoch_size // (batch_size * world_size), world_size, batch_size)
        self.epoch = 0

    def __len__(self) -> int:
        steps, _, batch_size = self.shape
        return len(self.seeds) * steps * batch_size

    def __iter__(self) -> Iterator[Draw]:
        draws = np.stack([self._stream(seed) for seed in self.seeds], axis=1).reshape(-1, 2)
        return ((int(index), int(seed)) for index, seed in draws)

    def _stream(self, seed: int) -> np.ndarray:
        first, skipped = divmod(self.epoch * self.epoch_size, self.size)
        count = math.ceil((skipped + self.epoch_size) / self.size)
        draws = np.concatenate([self._pass(seed, first + later) for later in range(count)])
        return draws[skipped:][: np.prod(self.shape)].reshape(*self.shape, 2)[:, self.rank]

    def _pass(self, seed: int, number: int) -> np.ndarray:
        rng = np.random.default_rng([seed, number])
        return np.stack([rng.permutation(self.size), rng.integers(2**32, size=self.size)], axis=1)

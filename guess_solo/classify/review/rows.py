"""The features of a review's images, of which only a short part stays in memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.data.image_set import ImageSet
from guess_solo.features.encoder import Encoder, Features, undescribed

MAX_VALUES, PROJECTED_WIDTH = 2**27, 384
"""If the networks' own features are more than `MAX_VALUES` numbers, they are projected."""


class FeatureRows:
    """A row for each readable one of the `images`, and then for those that are added.

    Attributes:
        images: The readable ones.
        digests: The hashes of their contents.
        own: N x at most D of the networks' own features side by side, centred and of length 1.
    """

    def __init__(self, encoder: Encoder, images: ImageSet, parts: Iterable[Features]) -> None:
        self._encoder = encoder
        self._count = len(images)
        self._added: list[Tensor] = []
        self.digests: list[bytes] = []
        readable = []
        for number, part in enumerate(parts):
            short = self._shortened(part.vectors)
            if number == 0:
                own = torch.empty(len(images), short.shape[1])
            start = len(self.digests)
            own[start : start + len(short)] = short
            # The full features stay in memory only if they all came in one part.
            self._whole = part.vectors if number == 0 else None
            self.digests += part.digests
            readable.append(part.images.rows)
        self.images = images.select(np.isin(images.rows, np.concatenate(readable)))
        self.own = own[: len(self.images)]
        self._mean = self.own.mean(dim=0)
        F.normalize(self.own.sub_(self._mean), out=self.own)

    def add(self, vectors: Tensor) -> None:
        """Take one more image's blocks x D features."""
        self._added.append(vectors)

    def own_of(self, count: int) -> Tensor:
        """The first `count` rows in the form of `own`, which may include added ones."""
        added = self._added[: count - len(self.own)]
        if not added:
            return self.own
        short = self._shortened(torch.stack(added, dim=1))
        return torch.cat([self.own, F.normalize(short - self._mean)])

    def __getitem__(self, rows: Tensor) -> Tensor:
        """The features of these ascending rows, as blocks x len(`rows`) x D."""
        listed = rows[rows < len(self.images)]
        added = [self._added[row - len(self.images)][:, None] for row in rows[len(listed) :]]
        if self._whole is not None:
            return torch.cat([self._whole[:, listed], *added], dim=1)
        parts = self._stored(self.images.select(listed.numpy())) if len(listed) else []
        return torch.cat([*parts, *added], dim=1)

    def parts(self) -> Iterator[Tensor]:
        """Yield the features of the `images`, one stretch at a time."""
        return self._stored(self.images) if self._whole is None else iter([self._whole])

    def _stored(self, images: ImageSet) -> Iterator[Tensor]:
        return (part.vectors for part in self._encoder.strict().embed_in_parts(images))

    def _shortened(self, vectors: Tensor) -> Tensor:
        """The networks' own features side by side, by a random projection if they are too many."""
        rows = undescribed(vectors, self._encoder.groups).transpose(0, 1).flatten(1)
        width = rows.shape[1]
        if width <= PROJECTED_WIDTH or self._count * width <= MAX_VALUES:
            return rows
        generator = torch.Generator().manual_seed(0)
        return rows @ torch.randn(width, PROJECTED_WIDTH, generator=generator)

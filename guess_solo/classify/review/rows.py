"""The features of a review's images, of which only a short part stays in memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.data.image_set import ImageSet
from guess_solo.features.encoder import Encoder, Features, undescribed

MAX_VALUES, SHORT = 2**27, 384
"""If the networks' own features have more than `MAX_VALUES` in all, each is projected to
`SHORT`."""


class FeatureRows:
    """A row for each readable one of the `images`, and then for those that are added.

    Attributes:
        images: The readable ones.
        digests: Their contents'.
        own: N x at most D of the networks' own features side by side, centred and of length 1.
    """

    def __init__(self, encoder: Encoder, images: ImageSet, parts: Iterable[Features]) -> None:
        self._encoder, self._added = encoder, list[Tensor]()
        self.digests, rows, own = list[bytes](), list[np.ndarray](), torch.empty(0)
        for part in parts:
            short = _shortened(undescribed(part.vectors, encoder.groups), len(images))
            own = own if rows else torch.empty(len(images), short.shape[1])
            own[len(self.digests) : len(self.digests) + len(short)] = short
            self._whole = None if rows else part.vectors
            self.digests += part.digests
            rows.append(part.images.rows)
        self.images = images.select(np.isin(images.rows, np.concatenate(rows)))
        self.own = own[: len(self.images)]
        self._count, self._mean = len(images), self.own.mean(dim=0)
        F.normalize(self.own.sub_(self._mean), out=self.own)

    def add(self, vectors: Tensor) -> None:
        """Take one more image's blocks x D features."""
        self._added.append(vectors)

    def own_of(self, count: int) -> Tensor:
        """The first `count` rows in the form of `own`, which may include added ones."""
        if not (added := self._added[: count - len(self.own)]):
            return self.own
        short = _shortened(undescribed(torch.stack(added, 1), self._encoder.groups), self._count)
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


def _shortened(vectors: Tensor, count: int) -> Tensor:
    rows = vectors.transpose(0, 1).flatten(1)
    if rows.shape[1] <= SHORT or count * rows.shape[1] <= MAX_VALUES:
        return rows
    return rows @ torch.randn(rows.shape[1], SHORT, generator=torch.Generator().manual_seed(0))

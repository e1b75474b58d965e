"""The interface of every source of images."""

import contextlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from guess_solo.config.bands import Bands
from guess_solo.data.bands import check_scale, scaled
from guess_solo.data.pictures import Picture, as_picture, as_raw
from guess_solo.data.raw import Raw
from guess_solo.errors import InputError


class Source(ABC):
    """Numbered images. A subclass gives `__len__` and `image`, and whatever else it knows."""

    channels: int = 3
    classes: Sequence[str] | None = None
    """All labels, in the order to report them. By default those that occur, sorted."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def image(self, index: int) -> Any:
        """A PIL image, an H x W x C array or a C x H x W tensor, of bytes or floats from 0 to 1."""

    def label(self, index: int) -> str | None:
        return None

    def is_random(self, index: int) -> bool:
        """Whether the image was drawn at random to be labelled, which makes it a check."""
        return False

    def group(self, index: int) -> str:
        """The image's site, patient, camera or batch, or an empty text."""
        return ""

    def orbit(self, index: int) -> str | None:
        """Images of one thing share a name here. It is read with `data.orbits=files`."""
        return None

    def is_canonical(self, index: int) -> bool:
        return False

    def name(self, index: int) -> str:
        """What messages and outputs call the image."""
        return str(index)

    def checksum(self, index: int) -> int | None:
        """A number that changes if the image does, or None if the image cannot be read."""
        for read in (self._read, lambda index: self._raw(index).values):
            with contextlib.suppress(InputError):
                return zlib.crc32(np.ascontiguousarray(read(index)).data)
        return None

    # The rest is between our own sources and their readers.

    _is_thread_safe = False

    def _file(self, index: int) -> Path | None:
        return None

    def _read(self, index: int, draft_side: int | None = None) -> Picture:
        """An image as a picture. With a `draft_side`, it may be shrunk as far as that side."""
        with self._naming(index):
            return as_picture(self.image(index), self.channels)

    def _raw(self, index: int, bands: Bands | None = None) -> Raw:
        with self._naming(index):
            return as_raw(self.image(index), self.channels, bands)

    def _scaled(self, index: int, bands: Bands) -> Picture:
        values = self._raw(index, bands).values
        with self._naming(index):
            check_scale(values, bands)
            return scaled(values, bands)

    @contextlib.contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            reason = str(error).rstrip(".")
            raise InputError(f"Cannot read the image {self.name(index)}: {reason}.") from error

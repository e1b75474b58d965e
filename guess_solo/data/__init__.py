"""Image sources, the reading of pictures, and views."""

from guess_solo.data.sources.base import Source

__all__ = ["Source"]

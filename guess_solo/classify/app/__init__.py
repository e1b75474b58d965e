"""The page on which `guess-solo label` takes labels, and its server."""

__all__: list[str] = []

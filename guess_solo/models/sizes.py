"""An image's size, as configs and torchvision give it."""

Size = int | tuple[int, int]
"""The side of a square, or a height and a width."""

Shape = tuple[int, int, int]
"""Channels, height and width."""


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size

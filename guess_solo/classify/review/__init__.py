"""What to label next, which labels look wrong, which images are copies, and which stand apart."""

__all__: list[str] = []

"""Run folders and their checkpoints."""

__all__: list[str] = []

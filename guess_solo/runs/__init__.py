"""Configs, the hardware that they run on, run folders and checkpoints."""

__all__: list[str] = []

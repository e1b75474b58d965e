"""Trains ensembles, one ordinary Lightning run a block."""

__all__: list[str] = []

"""Backbones, the projector and the autoencoders, as plain torch modules."""

__all__: list[str] = []

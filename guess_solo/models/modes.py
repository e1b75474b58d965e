"""Borrows a user's modules for training or evaluation, and hands them back as they were."""

import contextlib
from collections.abc import Iterator, Sequence

from torch import nn


@contextlib.contextmanager
def in_mode(networks: Sequence[nn.Module], training: bool) -> Iterator[None]:
    """Put networks in training or evaluation mode. Afterwards each layer has its own again."""
    before = {layer: layer.training for network in networks for layer in network.modules()}
    try:
        for network in networks:
            network.train(training)
        yield
    finally:
        for layer, was_training in before.items():
            layer.training = was_training

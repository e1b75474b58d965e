"""The head whose outputs the correlation losses see."""

from torch import nn


def create_projector(features: int, hidden: int, outputs: int) -> nn.Sequential:
    """Barlow Twins' three layers, the first two followed by BatchNorm and ReLU."""
    layers: list[nn.Module] = []
    for inputs in (features, hidden):
        layers += [nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(hidden, outputs))

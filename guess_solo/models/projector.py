"""The head whose outputs the correlation losses see."""

from torch import nn


def create_projector(features: int, hidden: int, outputs: int, depth: int = 3) -> nn.Sequential:
    """As in Barlow Twins, all layers but the last are followed by BatchNorm and ReLU."""
    layers: list[nn.Module] = []
    for _ in range(depth - 1):
        layers += [nn.Linear(features, hidden), nn.BatchNorm1d(hidden), nn.ReLU(inplace=True)]
        features = hidden
    return nn.Sequential(*layers, nn.Linear(features, outputs))

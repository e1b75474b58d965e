"""Images that are unlike the rest."""

import math

import torch
from torch import Tensor

from guess_solo.features.neighbours import nearest, sample_of

REFERENCES = 4000
COMPANY = 0.02
"""The share of the images that an ordinary one resembles. A smaller group stands apart."""
ORDINARY = 0.9
MAX_DIRECTIONS = 128


def strangeness(rows: Tensor) -> Tensor:
    """The length of each row outside the main directions of the ordinary ones, from 0 to 1."""
    sample = sample_of(rows, REFERENCES)
    closeness = nearest(sample, sample, 1 + max(3, round(COMPANY * len(sample)))).cosines[:, -1]
    ordinary = sample[closeness.topk(math.ceil(ORDINARY * len(sample))).indices]
    count = max(1, min(MAX_DIRECTIONS, len(ordinary) // 10, rows.shape[1] // 4))
    directions = torch.linalg.eigh(ordinary.T @ ordinary)[1][:, -count:]
    return (rows.norm(dim=1) ** 2 - (rows @ directions).norm(dim=1) ** 2).relu().sqrt()

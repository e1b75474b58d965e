"""Outlier detection by PCA reconstruction error."""

import math

import torch
from torch import Tensor

from guess_solo.features.neighbours import nearest, sample_of

MAX_SAMPLED = 4000
NEIGHBOUR_SHARE = 0.02
"""The share of the images that an inlier resembles. A smaller cluster stands apart."""
INLIER_SHARE = 0.9
MAX_COMPONENTS = 128


def reconstruction_error(rows: Tensor) -> Tensor:
    """From 0 to 1, the length of each of N x D unit `rows` outside the inliers' main components.

    The inliers are the rows with the least kNN distance, so that outliers do not shape the PCA.
    """
    sample = sample_of(rows, MAX_SAMPLED)
    k = max(3, round(NEIGHBOUR_SHARE * len(sample)))
    kth_cosines = nearest(sample, sample, 1 + k).cosines[:, -1]
    inliers = sample[kth_cosines.topk(math.ceil(INLIER_SHARE * len(sample))).indices]
    count = max(1, min(MAX_COMPONENTS, len(inliers) // 10, rows.shape[1] // 4))
    components = torch.linalg.eigh(inliers.T @ inliers).eigenvectors[:, -count:]
    inside = torch.cat([(part @ components).norm(dim=1) for part in rows.split(MAX_SAMPLED)])
    return (rows.norm(dim=1) ** 2 - inside**2).relu().sqrt()

"""The decoder's target in GUESS+: which way a view's edges run, and its rough colours."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.losses.batch import at_least_fp32, gather, outside_autocast, standardise

LARGEST_SIDE, EDGE_CELLS, COLOUR_CELLS, DIRECTIONS = 32, 4, 2, 4
FLAT = 0.01
"""A gradient of normalised pixels. Cells far below it count as having no edges."""


def sketch_width(channels: int) -> int:
    return DIRECTIONS * EDGE_CELLS**2 + channels * COLOUR_CELLS**2


@torch.no_grad()
@outside_autocast
def sketch(views: Tensor) -> Tensor:
    """For each cell of a grid, each direction's share of the gradient; then a coarser grid's means.

    Shares do not change with contrast, so they tell of shape where pixels tell mostly of light.
    """
    views = at_least_fp32(views)
    if views.shape[-1] > LARGEST_SIDE:
        views = pooled(views, LARGEST_SIDE)
    grey = sum(views.split(1, dim=1), views.new_zeros(())) / views.shape[1]
    across, down = grey[..., 1:, :].diff(dim=3), grey[..., 1:].diff(dim=2)
    diagonals = [(across + down) / math.sqrt(2), (across - down) / math.sqrt(2)]
    edges = pooled(torch.cat([across, down, *diagonals], dim=1).abs(), EDGE_CELLS)
    shares = edges / (edges.mean(dim=1, keepdim=True) + FLAT)
    colours = pooled(views, COLOUR_CELLS)
    return torch.cat([shares.flatten(1), colours.flatten(1)], dim=1)


def sketch_error(output: Tensor, view: Tensor) -> Tensor:
    """The mean squared error against the view's sketch, standardised over the whole batch."""
    return F.mse_loss(gather(at_least_fp32(output)), standardise(sketch(view)))


def pooled(images: Tensor, cells: int) -> Tensor:
    """`adaptive_avg_pool2d`, which MPS has only where `cells` divides both sides."""
    rows, columns = (_means(side, cells, images) for side in images.shape[-2:])
    return rows @ images @ columns.T


def _means(side: int, cells: int, like: Tensor) -> Tensor:
    places = torch.arange(side, device=like.device)
    cell = torch.arange(cells, device=like.device)[:, None]
    is_inside = ((places + 1) * cells > cell * side) & (places * cells < (cell + 1) * side)
    return is_inside.to(like.dtype) / is_inside.sum(dim=1, keepdim=True)

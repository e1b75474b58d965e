"""The losses, as functions of tensors. They need torch alone."""

from guess_solo.losses.batch import gather
from guess_solo.losses.distillation import similarity_loss
from guess_solo.losses.orbits import orbit_loss
from guess_solo.losses.whitening import (
    barlow_twins_loss,
    efficient_pseudo_whitening_loss,
    pseudo_whitening_loss,
)

__all__ = [
    "barlow_twins_loss",
    "efficient_pseudo_whitening_loss",
    "gather",
    "orbit_loss",
    "pseudo_whitening_loss",
    "similarity_loss",
]

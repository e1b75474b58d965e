"""The orbit losses of Tacchetti, Voinea and Evangelopoulos."""

from typing import NamedTuple

import torch
from torch import Tensor

from guess_solo.errors import InputError
from guess_solo.losses.batch import at_least_fp32, gather, outside_autocast
from guess_solo.losses.reconstruction import reconstruction_error


class OrbitTerms(NamedTuple):
    """The two terms of the joint loss, already weighted."""

    triplet: Tensor
    reconstruction: Tensor

    def total(self) -> Tensor:
        return self.triplet + self.reconstruction


def orbit_loss(
    z_a: Tensor,
    z_b: Tensor,
    orbits: Tensor,
    outputs: Tensor | None = None,
    canonicals: Tensor | None = None,
    *,
    margin: float,
    triplet_weight: float = 1.0,
    reconstruction_weight: float = 1.0,
) -> Tensor:
    """The joint loss `(λ1 / k) L_t + (λ2 / d) L_e`. A weight of 0 leaves the other term alone.

    Each row is an anchor, its partner the positive, and its negative is mined among other orbits.

    Args:
        z_a: N x k embeddings.
        z_b: Those of another member of each row's orbit.
        orbits: The N numbers of the rows' orbits.
        outputs: The decoder's images, of d values each.
        canonicals: What they should be.
        margin: Of the triplet term L_t.
        triplet_weight: λ1.
        reconstruction_weight: λ2.

    Returns:
        The loss, as a scalar.
    """
    weights = triplet_weight, reconstruction_weight
    return orbit_terms(z_a, z_b, orbits, outputs, canonicals, margin, *weights).total()


@outside_autocast
def orbit_terms(
    z_a: Tensor,
    z_b: Tensor,
    orbits: Tensor,
    outputs: Tensor | None,
    canonicals: Tensor | None,
    margin: float,
    triplet_weight: float,
    reconstruction_weight: float,
) -> OrbitTerms:
    triplet = reconstruction = at_least_fp32(z_a.new_zeros(()))
    if triplet_weight:
        triplet = triplet_weight * _triplet_error(z_a, z_b, orbits, margin) / z_a.shape[1]
    if reconstruction_weight:
        if outputs is None or canonicals is None or outputs.shape != canonicals.shape:
            raise InputError(
                "Give outputs and canonicals of one shape, or set reconstruction_weight=0."
            )
        reconstruction = reconstruction_weight * reconstruction_error(outputs, canonicals)
    return OrbitTerms(triplet, reconstruction)


def _triplet_error(z_a: Tensor, z_b: Tensor, orbits: Tensor, margin: float) -> Tensor:
    """The mean of L_t over all ranks' anchors. It is 0 if they are all of one orbit."""
    if z_a.ndim != 2 or z_a.shape != z_b.shape or orbits.shape != z_a.shape[:1]:
        shapes = [tuple(x.shape) for x in (z_a, z_b, orbits)]
        raise InputError(f"Expected two N x k matrices and N orbits, but got {shapes}.")
    anchors = torch.cat([gather(at_least_fp32(z)) for z in (z_a, z_b)])
    owners = gather(orbits).repeat(2)
    to_positive = (anchors - anchors.roll(len(anchors) // 2, dims=0)).square().sum(dim=1)
    negatives = mine_negatives(anchors, to_positive, owners)
    to_negative = (anchors - anchors.index_select(0, negatives)).square().sum(dim=1)
    return ((to_positive + margin - to_negative).relu() * (owners[negatives] != owners)).mean()


@torch.no_grad()
def mine_negatives(anchors: Tensor, to_positive: Tensor, orbits: Tensor) -> Tensor:
    """Semi-hard: the nearest row of another orbit beyond the positive, or else the farthest."""
    centred = anchors - anchors.mean(dim=0)
    distances = torch.cdist(centred, centred).square()
    distances.masked_fill_(orbits[:, None] == orbits, -1)
    is_beyond = distances > to_positive[:, None]
    nearest_beyond = distances.where(is_beyond, torch.inf).argmin(dim=1)
    return torch.where(is_beyond.any(dim=1), nearest_beyond, distances.argmax(dim=1))

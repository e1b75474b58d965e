"""Fits descriptors to a sample of the user's images, without labels."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from guess_solo.data.image_set import ImageSet
from guess_solo.features.encoder import Encoder, Features, frozen
from guess_solo.models.descriptors import Described
from guess_solo.models.grids import Grids
from guess_solo.models.teachers import grids_of

MIN_IMAGES, MAX_IMAGES = 16, 256
MAX_VALUES = 2**25
"""Of the sample's patches, which are all in memory. For DINOv2-S at 224 px that is 170 images."""


class _InOneRow(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([part.flatten(1).float() for part in grids_of(self.network, images)], 1)


@torch.no_grad()
def sampled_grids(
    encoder: Encoder, images: ImageSet, is_whole: bool = False
) -> tuple[Features, Grids]:
    """The first network's patches of as many random `images` as fit, or of all if `is_whole`."""
    network = frozen(encoder.networks[0], device := encoder.runtime.device)
    blank = grids_of(network, torch.zeros(1, *encoder.preprocessing.shape, device=device))
    widths = [part.numel() for part in blank]
    count = min(MAX_IMAGES, max(MIN_IMAGES, MAX_VALUES // sum(widths)))
    reader = replace(encoder, networks=[_InOneRow(network)], keeps_features=False)
    found = reader.embed(images if is_whole else images.some_orbits(count))
    pairs = zip(found.vectors[0].split(widths, dim=1), blank, strict=True)
    return found, Grids(*(rows.unflatten(1, like.shape[1:]) for rows, like in pairs))


@torch.no_grad()
def fit_descriptors(encoder: Encoder, images: ImageSet) -> Described:
    """For the encoder's network. The sample's features go to its store, to spare a second pass."""
    sample, grids = sampled_grids(encoder, images)
    described = Described.fitted(encoder.networks[0].cpu(), grids)
    encoder.of([described]).keep(sample, described.describe(grids))
    return described

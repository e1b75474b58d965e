"""Fits descriptors to a sample of the user's images, without labels."""

import contextlib
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.config.hardware import FAST
from guess_solo.data.image_set import ImageSet
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder, Features, frozen
from guess_solo.features.neighbours import unit
from guess_solo.models.descriptors import Described
from guess_solo.models.grids import Grids
from guess_solo.models.projection import Projection
from guess_solo.models.teachers import grids_of

MIN_IMAGES, MAX_IMAGES = 16, 256
MAX_VALUES = 2**25
"""The most numbers in the sample's patches, which are all in memory. For DINOv2-S at 224 px that is
170 images."""
JUDGED_IMAGES = 12
PROJECTED_IMAGES = 1024


class _FlatGrids(nn.Module):
    """Gives an image's features and patch grids as one row, which an `Encoder` can collect."""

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
    device = encoder.runtime.device
    network = frozen(encoder.networks[0], device)
    blank = grids_of(network, torch.zeros(1, *encoder.preprocessing.shape, device=device))
    widths = [part.numel() for part in blank]
    count = min(MAX_IMAGES, max(MIN_IMAGES, MAX_VALUES // sum(widths)))
    reader = replace(encoder.of([_FlatGrids(network)]), keeps_features=False)
    embedded = reader.embed(images if is_whole else images.some_orbits(count))
    flat_parts = embedded.vectors[0].split(widths, dim=1)
    parts = [
        flat.unflatten(1, like.shape[1:]) for flat, like in zip(flat_parts, blank, strict=True)
    ]
    return embedded, Grids(*parts)


@torch.no_grad()
def quantised_similarity(encoder: Encoder, images: ImageSet) -> float:
    """The mean cosine of some images' exact features to those in 8 bits, each centred.

    It is the lower of that for features and that for patches, and 1 for a network that is not
    quantised.
    """
    from guess_solo.models.quantised import can_be_quantised

    if not can_be_quantised(encoder.networks[0]):
        return 1
    sample = images.some_orbits(JUDGED_IMAGES)

    def grids_in(precision: str) -> Grids:
        runtime = encoder.runtime._replace(device=torch.device("cpu"), precision=precision)
        return sampled_grids(replace(encoder, runtime=runtime), sample)[1]

    def mean_cosine(first: Tensor, second: Tensor) -> Tensor:
        return (unit(first.flatten(1)) * unit(second.flatten(1))).sum(dim=1).mean()

    exact, fast = grids_in("32-true"), grids_in(FAST)
    of_features = mean_cosine(exact.features, fast.features)
    of_patches = mean_cosine(exact.middle, fast.middle)
    return float(of_features.minimum(of_patches))


@torch.no_grad()
def fit_descriptors(encoder: Encoder, images: ImageSet) -> Described:
    """Fit descriptors, at their full width, for the encoder's network."""
    return Described.fitted(encoder.networks[0].cpu(), sampled_grids(encoder, images)[1])


@torch.no_grad()
def fit_short_descriptors(encoder: Encoder, images: ImageSet, count: int) -> Described:
    """Fit descriptors and their projection, and store the features that this takes.

    The projection learns from the descriptors' own sample, and from more images up to `count`.
    """
    first, grids = sampled_grids(encoder, images)
    described = Described.fitted(encoder.networks[0].cpu(), grids)
    samples = [(first, described.describe(grids))]
    more = images.some_orbits(count)
    if len(more := more.select(~np.isin(more.rows, first.images.rows))):
        with contextlib.suppress(InputError):  # Those that cannot be read are named later.
            found = replace(encoder.of([described]), keeps_features=False).embed(more)
            samples.append((found, found.vectors[0]))

    projection = Projection(described.groups)
    projection.fit(torch.cat([wide for _, wide in samples]))
    described.cpu().shorten(projection)
    short = encoder.of([described])
    for sample, wide in samples:
        short.keep(sample, projection(wide))
    return described

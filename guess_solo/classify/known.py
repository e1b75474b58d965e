"""Gathers the features of the images that a run knows: some of its own, and labelled ones."""

import contextlib
from dataclasses import replace

import torch
from torch import Tensor

from guess_solo.classify.heads.ood import OODDetector
from guess_solo.config.data import Data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.files import Files
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import named_splits
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder, SavedFeatures, undescribed
from guess_solo.features.neighbours import sample_of

KNOWN = 1000
"""The most images to take of the run's own, and again of the labelled ones."""


def find_familiar(
    encoder: Encoder, data: Data, labelled: SavedFeatures, earlier: OODDetector | None
) -> OODDetector | None:
    """Fit a `OODDetector` on the first block. If the run's images are gone, use `earlier` ones."""
    first = encoder.of(encoder.networks[:1])
    parts = _of_the_run(first, data) or ([sample_of(earlier.known, KNOWN)] if earlier else [])
    names = list({row: name for name, row in labelled.rows.items()}.values())
    images = replace(ImageSet.of(Files(names)), bands=data.bands, file_checks=data.file_checks)
    parts += _features(first, images, labelled) if names else []
    return OODDetector.fit(torch.cat(parts)) if parts else None


def _of_the_run(encoder: Encoder, data: Data) -> list[Tensor]:
    if all(map(is_there, data.train_places)):  # Else a published set would be downloaded.
        with contextlib.suppress(InputError):
            return _features(encoder, named_splits(data.model_copy(update={"val_path": None}))[0])
    return []


def _features(
    encoder: Encoder, images: ImageSet, saved: SavedFeatures | None = None
) -> list[Tensor]:
    with contextlib.suppress(InputError):
        vectors = encoder.embed(replace(images, orbits=None).some_orbits(KNOWN), saved).vectors
        return [undescribed(vectors[0], encoder.groups)]
    return []

"""Makes `Examples` of labelled images, and finds the copies among them."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.heads.coverage import keys_of
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.series import components
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import Picture, size_of
from guess_solo.data.tiles import neighbourhoods
from guess_solo.errors import InputError
from guess_solo.features.encoder import Features
from guess_solo.features.neighbours import neighbours, unit
from guess_solo.features.store import Store
from guess_solo.messages import with_progress

DRAFT_SIDE = 160
CANDIDATES = 2
MIN_COSINE, SAME_COSINE = 0.35, 0.9999
"""Pictures are compared from the first cosine of their features. The second stands in for a
comparison, where a file is gone."""
MAX_COMPARED = 4000
KIND = "labelled copies 1"

Pair = tuple[int, int]


def examples_of(
    parts: Sequence[Features],
    classes: Classes,
    store: Store | None,
    labels: np.ndarray | None = None,
) -> Examples:
    """The images of `parts`, in turn. Without a `store`, only equal files count as copies."""
    sets = [part.images for part in parts]
    features = (
        torch.cat([part.vectors for part in parts], 1) if len(parts) > 1 else parts[0].vectors
    )
    labels = np.concatenate([images.labels for images in sets]) if labels is None else labels
    digests = [digest for part in parts for digest in part.digests]

    def picture(index: int) -> Picture:
        images, own = locate(sets, index)
        return replace(images, draft_side=DRAFT_SIDE).picture(own)

    return Examples.of(
        features,
        labels,
        classes,
        is_check=np.concatenate([images.are_checks() for images in sets]),
        keys=keys_of(digests),
        copies=copy_numbers(features[0], labels, digests, picture, store),
        neighbourhoods=neighbourhoods([name for images in sets for name in images.names()]),
        groups=np.concatenate([images.groups() for images in sets]),
    )


def locate(sets: Sequence[ImageSet], index: int) -> tuple[ImageSet, int]:
    """The set and the place in it of an image that has this `index` among all."""
    for images in sets:
        if index < len(images):
            break
        index -= len(images)
    return images, index


def copy_numbers(
    features: Tensor,
    labels: np.ndarray,
    digests: Sequence[bytes],
    picture: Callable[[int], Picture],
    store: Store | None,
) -> np.ndarray:
    """A number for each image, which those share that are one picture with one label.

    N x D `features` propose pairs, and their pixels decide. The `store` remembers how.
    """
    firsts: dict[bytes, int] = {}
    links = [(firsts.setdefault(digest, row), row) for row, digest in enumerate(digests)]
    if store:
        cosines = _candidates(features, labels, np.array(list(firsts.values())))
        names = {pair: b"".join(sorted(digests[row] for row in pair)) for pair in cosines}
        known = store.get(KIND, names.values())
        compared = _compare([pair for pair in cosines if names[pair] not in known], picture)
        new = {names[pair]: bytes([is_copy]) for pair, is_copy in compared.items()}
        if store.is_writable():
            store.put(KIND, new)
        known |= new
        for pair, cosine in cosines.items():
            [is_copy] = known.get(names[pair], [cosine >= SAME_COSINE])
            if is_copy:
                links.append(pair)
    starts, ends = np.array(links).T
    return components(starts, ends, len(digests))


def _candidates(features: Tensor, labels: np.ndarray, rows: np.ndarray) -> dict[Pair, float]:
    """The closest pairs of `rows` that have one label, with their cosines."""
    vectors, cosines = unit(features), {}
    for label in np.unique(labels[rows]):
        own = rows[labels[rows] == label]
        found = neighbours(vectors[own], CANDIDATES)
        for place, rank in torch.nonzero(found.cosines >= MIN_COSINE).tolist():
            first, second = sorted(own[[place, int(found.rows[place, rank])]].tolist())
            cosines[first, second] = float(found.cosines[place, rank])
    return dict(sorted(cosines.items(), key=lambda item: -item[1])[:MAX_COMPARED])


def _compare(pairs: list[Pair], picture: Callable[[int], Picture]) -> dict[Pair, bool]:
    """Whether each pair is one picture. Pairs that cannot be read are left out."""
    # Predicting need not wait for torchvision.
    from guess_solo.classify.review.matching import Matcher, Thumbnails, thumbnail

    rows = sorted({row for pair in pairs for row in pair})
    places, pixels, sides = dict[int, int](), list[np.ndarray](), list[int]()
    for row in with_progress(rows, "Looking for copies", len(rows)):
        with contextlib.suppress(InputError):
            image = picture(row)
            places[row] = len(pixels)
            pixels.append(thumbnail(image))
            sides.append(min(size_of(image)))
    pairs = [pair for pair in pairs if pair[0] in places and pair[1] in places]
    if not pairs:
        return {}
    thumbnails = Thumbnails(torch.from_numpy(np.stack(pixels)), torch.tensor(sides))
    numbers = [[places[first], places[second]] for first, second in pairs]
    scores = Matcher(thumbnails).scores(torch.tensor(numbers)).tolist()
    return {
        pair: score > 0
        or np.array_equal(pixels[first], pixels[second])  # Blank ones have no score.
        for pair, score, (first, second) in zip(pairs, scores, numbers, strict=True)
    }

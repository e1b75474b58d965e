"""Near-duplicate detection: groups of copies of one picture.

Features alone take two tiles of forest for copies. So they only propose pairs, and the pixels
decide: see `matching`.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.classify.review.matching import Matcher, Thumbnails
from guess_solo.features.neighbours import neighbours

CANDIDATES = 10
"""How many neighbours of each image are compared: by its features, and again by its outline."""
OUTLINE_SIDE = 8

Group = dict[int, float]
"""By index, how well each image matches the first, which is the one to keep."""


def find_copies(rows: Tensor, thumbnails: Thumbnails, area: Callable[[int], int]) -> list[Group]:
    """Group the images, whose features are `rows`. Of each group, the largest by `area` leads."""
    # Each set of identical thumbnails is compared once, and goes by its number in this list.
    identical = _identical(thumbnails)
    firsts = torch.tensor([same[0] for same in identical])
    if len(identical) < len(rows):
        thumbnails = Thumbnails(thumbnails.pixels[firsts], thumbnails.sides[firsts])
    matcher = Matcher(thumbnails)
    pairs = _candidate_pairs(rows[firsts], thumbnails)
    scores = matcher.scores(pairs)

    links = {}
    link_counts: Counter[int] = Counter()
    for pair, score in zip(pairs[scores > 0].tolist(), scores[scores > 0].tolist(), strict=True):
        links[frozenset(pair)] = score
        link_counts.update(pair)

    ranks = {}
    for number, same in enumerate(identical):
        if link_counts[number] or len(same) > 1:
            areas = {index: area(index) for index in same}
            same.sort(key=areas.__getitem__, reverse=True)
            ranks[number] = (-max(areas.values()), -link_counts[number], number)

    groups = []
    for joined in _grouped(links, ranks, matcher):
        group = {index: score for number, score in joined.items() for index in identical[number]}
        if len(group) > 1:
            groups.append(group)
    return groups


def _identical(thumbnails: Thumbnails) -> list[list[int]]:
    """The images' indices, grouped by equal thumbnails. Blank pictures match only in this way."""
    found = defaultdict(list)
    for index, pixels in enumerate(thumbnails.pixels.numpy()):
        found[hashlib.sha256(pixels.tobytes()).digest()].append(index)
    return list(found.values())


def _candidate_pairs(rows: Tensor, thumbnails: Thumbnails) -> Tensor:
    """The pairs that are worth comparing, as N x 2 indices with each pair once."""
    outlines = torch.cat([_outline(chunk) for chunk in thumbnails.pixels.split(1024)])
    by_features = neighbours(rows, CANDIDATES).rows
    by_outline = neighbours(outlines, CANDIDATES).rows
    others = torch.cat([by_features, by_outline], dim=1)
    indices = torch.arange(len(rows))[:, None].expand_as(others)
    keys = (indices.minimum(others) * len(rows) + indices.maximum(others)).unique()
    pairs = torch.stack([keys // len(rows), keys % len(rows)], dim=1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _grouped(
    links: dict[frozenset[int], float], ranks: dict[int, tuple[int, int, int]], matcher: Matcher
) -> list[Group]:
    """Join linked images into groups, the closest first. The lowest rank is a group's keeper.

    Two groups are joined only if all their images match the keeper, so no chain grows.
    """
    scores = dict(links)
    keeper_of = {image: image for image in ranks}
    groups = {image: {image: 1.0} for image in sorted(ranks)}
    for link in sorted(links, key=lambda link: -links[link]):
        keeper, other = sorted((keeper_of[image] for image in link), key=lambda k: ranks[k])
        if keeper == other:
            continue
        pairs = {image: frozenset((keeper, image)) for image in groups[other]}
        unscored = [pair for pair in pairs.values() if pair not in scores]
        if unscored:
            new_scores = matcher.scores(torch.tensor([sorted(pair) for pair in unscored]))
            scores.update(zip(unscored, new_scores.tolist(), strict=True))
        if all(scores[pair] for pair in pairs.values()):
            for image, pair in pairs.items():
                groups[keeper][image] = scores[pair]
                keeper_of[image] = keeper
            del groups[other]
    return list(groups.values())


def _outline(pixels: Tensor) -> Tensor:
    """A short vector for each picture, which is the same for its mirror image."""
    small = F.adaptive_avg_pool2d(pixels.float().mean(dim=1), OUTLINE_SIDE)
    centred = small - small.mean(dim=(1, 2), keepdim=True)
    small = F.normalize(centred.flatten(1)).view_as(small)
    left, right = small[..., : OUTLINE_SIDE // 2], small.flip(2)[..., : OUTLINE_SIDE // 2]
    return F.normalize(torch.cat([left + right, (left - right).abs()], dim=2).flatten(1))

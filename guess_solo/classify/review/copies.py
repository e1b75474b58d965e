"""Groups of copies of one picture.

Features alone take two tiles of forest for copies. So they only propose pairs, and the pixels
decide: see `matching`.
"""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.classify.review.matching import Matcher, Thumbnails
from guess_solo.features.neighbours import neighbours

CANDIDATES = 10
"""How many neighbours of each image are compared: by its features, and again by its outline."""
OUTLINE = 8

Group = dict[int, float]
"""By index, how well each image matches the first, which is the one to keep."""


def find_copies(rows: Tensor, thumbnails: Thumbnails, area: Callable[[int], int]) -> list[Group]:
    """Group the images, whose features are `rows`. Of each group, the largest by `area` leads."""
    twins = _twins(thumbnails)
    firsts = torch.tensor([same[0] for same in twins])
    distinct = (
        Thumbnails(*(part[firsts] for part in thumbnails)) if len(twins) < len(rows) else thumbnails
    )
    matcher, pairs = Matcher(distinct), _candidates(rows[firsts], distinct)
    scores = matcher.scores(pairs)
    links = dict(
        zip(map(frozenset, pairs[scores > 0].tolist()), scores[scores > 0].tolist(), strict=True)
    )

    matches = Counter(itertools.chain.from_iterable(links))
    matched = {*matches, *(k for k, same in enumerate(twins) if len(same) > 1)}
    areas = {index: area(index) for k in matched for index in twins[k]}
    ranks = {k: (-max(areas[index] for index in twins[k]), -matches[k], k) for k in matched}
    groups = (
        {index: group[k] for k in group for index in sorted(twins[k], key=lambda i: -areas[i])}
        for group in _grouped(links, ranks, matcher)
    )
    return [group for group in groups if len(group) > 1]


def _twins(thumbnails: Thumbnails) -> list[list[int]]:
    """The images' indices, grouped by equal thumbnails. Blank pictures match only in this way."""
    found = defaultdict(list)
    for index, pixels in enumerate(thumbnails.pixels.numpy()):
        found[hashlib.sha256(pixels.tobytes()).digest()].append(index)
    return list(found.values())


def _candidates(rows: Tensor, thumbnails: Thumbnails) -> Tensor:
    """The pairs that are worth comparing, as N x 2 indices with each pair once."""
    outlines = torch.cat([_outline(chunk) for chunk in thumbnails.pixels.split(1024)])
    others = torch.cat([neighbours(by, CANDIDATES).rows for by in (rows, outlines)], dim=1)
    indices = torch.arange(len(rows))[:, None].expand_as(others)
    keys = (indices.minimum(others) * len(rows) + indices.maximum(others)).unique()
    return torch.stack([keys // len(rows), keys % len(rows)], dim=1)


def _grouped(
    links: dict[frozenset[int], float], ranks: dict[int, tuple[int, int, int]], matcher: Matcher
) -> list[Group]:
    """Join linked images into groups, the closest first. The lowest rank is a group's keeper.

    Two groups are joined only if all their images match the keeper, so no chain grows.
    """
    known, group_of = dict(links), {k: {k: 1.0} for k in sorted(ranks)}
    for link in sorted(links, key=lambda link: -links[link]):
        kept, other = sorted(
            (group_of[k] for k in link), key=lambda group: ranks[next(iter(group))]
        )
        if kept is other:
            continue
        wanted = {k: frozenset((next(iter(kept)), k)) for k in other}
        if new := [pair for pair in wanted.values() if pair not in known]:
            scores = matcher.scores(torch.tensor(list(map(sorted, new))))
            known |= zip(new, scores.tolist(), strict=True)
        if all(known[pair] for pair in wanted.values()):
            kept |= {k: known[pair] for k, pair in wanted.items()}
            group_of |= dict.fromkeys(other, kept)
    return [group for k, group in group_of.items() if k == next(iter(group))]


def _outline(pixels: Tensor) -> Tensor:
    """A short vector for each picture, which is the same for its mirror image."""
    small = F.adaptive_avg_pool2d(pixels.float().mean(dim=1), OUTLINE)
    small = F.normalize((small - small.mean(dim=(1, 2), keepdim=True)).flatten(1)).view_as(small)
    left, right = small[..., : OUTLINE // 2], small.flip(2)[..., : OUTLINE // 2]
    return F.normalize(torch.cat([left + right, (left - right).abs()], dim=2).flatten(1))

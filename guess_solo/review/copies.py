"""Groups of copies of one picture.

Features alone take two tiles of forest for copies. So they only propose pairs, and the pixels
decide: see `matching`.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.evaluation.neighbours import neighbours
from guess_solo.review.matching import Matcher, Thumbnails

CANDIDATES = 10
"""For each image, by its features and again by its outline."""
OUTLINE = 8

Group = dict[int, float]
"""By index, how well each image matches the first, which is the one to keep."""


def find_copies(rows: Tensor, thumbnails: Thumbnails, area: Callable[[int], int]) -> list[Group]:
    """Group the images, whose features are `rows`. Of each group, the largest by `area` leads."""
    twins = _twins(thumbnails)
    firsts = torch.tensor([own[0] for own in twins])
    distinct = (
        Thumbnails(*(part[firsts] for part in thumbnails)) if len(twins) < len(rows) else thumbnails
    )
    matcher, pairs = Matcher(distinct), _candidates(rows[firsts], distinct)
    scores, links = matcher.scores(pairs), defaultdict[int, dict[int, float]](dict)
    for (first, second), score in zip(
        pairs[scores > 0].tolist(), scores[scores > 0].tolist(), strict=True
    ):
        links[first][second] = links[second][first] = score

    matched = sorted({*links, *(k for k, own in enumerate(twins) if len(own) > 1)})
    areas = {index: area(index) for k in matched for index in twins[k]}
    matched.sort(key=lambda k: (-max(areas[index] for index in twins[k]), -len(links[k])))
    groups, taken = [], set[int]()
    for keeper in matched:
        if keeper not in taken:
            members = _around(keeper, links, taken, matcher)
            taken |= members.keys()
            by_area = {k: sorted(twins[k], key=lambda index: -areas[index]) for k in members}
            groups.append({index: members[k] for k in members for index in by_area[k]})
    return [group for group in groups if len(group) > 1]


def _twins(thumbnails: Thumbnails) -> list[list[int]]:
    """The indices, with those of equal thumbnails together. Plain pictures can match only so."""
    found = defaultdict(list)
    for index, pixels in enumerate(thumbnails.pixels.numpy()):
        found[hashlib.sha256(pixels.tobytes()).digest()].append(index)
    return list(found.values())


def _candidates(rows: Tensor, thumbnails: Thumbnails) -> Tensor:
    """N x 2 indices, each pair once."""
    outlines = torch.cat([_outline(chunk) for chunk in thumbnails.pixels.split(1024)])
    others = torch.cat([neighbours(by, CANDIDATES).rows for by in (rows, outlines)], dim=1)
    own = torch.arange(len(rows))[:, None].expand_as(others)
    keys = (own.minimum(others) * len(rows) + own.maximum(others)).unique()
    return torch.stack([keys // len(rows), keys % len(rows)], dim=1)


def _around(keeper: int, links: dict[int, Group], taken: set[int], matcher: Matcher) -> Group:
    """A copy of a copy joins only if it matches the keeper too, so no chain grows."""
    group, tried = {keeper: 1.0}, {keeper}
    found = {other: score for other, score in links[keeper].items() if other not in taken}
    while found:
        group |= found
        tried |= found.keys()
        further = sorted({other for k in found for other in links[k]} - tried - taken)
        tried.update(further)
        pairs = torch.tensor([[keeper, other] for other in further], dtype=torch.int64).view(-1, 2)
        found = {k: s for k, s in zip(further, matcher.scores(pairs).tolist(), strict=True) if s}
    return group


def _outline(pixels: Tensor) -> Tensor:
    """The same for a picture and its mirror image."""
    small = F.adaptive_avg_pool2d(pixels.float().mean(dim=1), OUTLINE)
    small = F.normalize((small - small.mean(dim=(1, 2), keepdim=True)).flatten(1)).view_as(small)
    left, right = small[..., : OUTLINE // 2], small.flip(2)[..., : OUTLINE // 2]
    return F.normalize(torch.cat([left + right, (left - right).abs()], dim=2).flatten(1))

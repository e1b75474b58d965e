"""Copies of one picture, be they resized, recompressed, mirrored, cropped or brightened.

Features alone take two tiles of forest for copies. So they only propose pairs, and the pixels'
fine detail decides.
"""

import functools
import itertools

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from guess_solo.data.pictures import Picture
from guess_solo.evaluation.neighbours import neighbours

SIDE, DETAIL, ROUGH = 48, 20, 8
"""Of a thumbnail, of the detail that is compared, and of the outline that also proposes pairs."""
CANDIDATES = 10
SAME = 0.8
"""The correlation of two copies' detail."""
CROPS = {1: 1, 0.95: 3, 0.9: 5, 0.85: 1, 0.8: 1}
"""A share of each side, and the places along it that are tried."""


def thumbnail(picture: Picture) -> np.ndarray:
    """The whole picture in grey, as a square."""
    grey = Image.fromarray(picture.mean(axis=2)) if isinstance(picture, np.ndarray) else picture
    return np.asarray(grey.convert("F").resize((SIDE, SIDE), Image.Resampling.LANCZOS), np.float16)


def find_copies(rows: Tensor, thumbnails: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs of indices, and each pair's correlation."""
    own = torch.cat([_detail(chunk, 1)[:, 0] for chunk in thumbnails.split(1024)])
    outlines = torch.cat([_outline(chunk) for chunk in thumbnails.split(1024)])
    others = torch.cat([neighbours(by, CANDIDATES).rows for by in (rows, outlines)], dim=1)
    firsts = torch.arange(len(rows))[:, None].expand_as(others)
    pairs = torch.stack([firsts.flatten(), others.flatten()], dim=1)
    keys = torch.cat([pairs, pairs.flip(1)]).mul(torch.tensor([len(rows), 1])).sum(dim=1).unique()
    pairs, scores = torch.stack([keys // len(rows), keys % len(rows)], dim=1), [torch.empty(0)]
    for chunk in pairs.split(512) if len(pairs) else ():
        sources, which = chunk[:, 0].unique(return_inverse=True)
        crops, whole = _detail(thumbnails[sources]), own[chunk[:, 1]]
        both = torch.stack([whole, whole.unflatten(1, (DETAIL, DETAIL)).flip(2).flatten(1)], dim=2)
        is_equal = (thumbnails[chunk[:, 0]] == thumbnails[chunk[:, 1]]).flatten(1).all(dim=1)
        scores.append((crops[which] @ both).amax(dim=(1, 2)).masked_fill(is_equal, 1))
    is_copy = (found := torch.cat(scores)) >= SAME
    return pairs[is_copy], found[is_copy].clamp(max=1)


def groups_of(pairs: Tensor, count: int) -> np.ndarray:
    """A number for each image, which a chain of copies shares."""
    links = coo_array((np.ones(len(pairs)), pairs.T.numpy()), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _detail(thumbnails: Tensor, crops: int | None = None) -> Tensor:
    """Of each crop, what is left without its broad shading, at length 1. The first is the whole."""
    images, parts = thumbnails.float(), []
    images = images - images.mean(dim=(1, 2), keepdim=True)
    for share, places in itertools.islice(CROPS.items(), crops):
        fine, broad = (
            torch.einsum("ayh,nhw,bxw->nabyx", own, images, own).flatten(1, 2)
            for own in (_window(share, places, blur) for blur in (0.5, 1.5))
        )
        parts.append(F.normalize((fine - broad).flatten(2), dim=2, eps=0.5))
    return torch.cat(parts, dim=1)


@functools.cache
def _window(share: float, places: int, blur: float) -> Tensor:
    """Places x `DETAIL` x `SIDE` weights, which crop, blur and shrink along one axis."""
    starts = torch.linspace(0, 1, places) if places > 1 else torch.tensor([0.5])
    step = share * SIDE / DETAIL
    centres = (starts * (1 - share) * SIDE)[:, None] + (torch.arange(DETAIL) + 0.5) * step
    distances = (torch.arange(SIDE) + 0.5 - centres[..., None]) / (blur * step)
    return (-(distances**2) / 2).softmax(dim=2)


def _outline(thumbnails: Tensor) -> Tensor:
    """The same for a picture and its mirror image."""
    small = F.adaptive_avg_pool2d(thumbnails.float(), ROUGH)
    small = F.normalize((small - small.mean(dim=(1, 2), keepdim=True)).flatten(1)).view_as(small)
    left, right = small[..., : ROUGH // 2], small.flip(2)[..., : ROUGH // 2]
    return F.normalize(torch.cat([left + right, (left - right).abs()], dim=2).flatten(1))

"""Whether one picture is another, but for its size, crop, mirroring, brightness or compression.

Sharing much is not enough, as pictures with one frame or ground do. Once aligned, a copy agrees
with its original wherever either has detail, and differs from it nowhere.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from guess_solo.data.kernels import grey
from guess_solo.data.pictures import RGB, WHITE, Picture
from guess_solo.messages import with_progress

SIDE, COARSE_SIDE = 64, 20
"""The side of a thumbnail, and that of the grid on which a crop is first looked for."""
CROPS = {1: 1, 0.95: 3, 0.9: 5, 0.85: 1, 0.8: 1}
"""For each share of a side that a crop may keep, the number of places that are tried."""
MIN_COARSE_CORRELATION = 0.7
"""The coarse correlation from which a pair is looked at closely."""
FITTING_STEPS = 5
BLUR = 0.9
"""The blur's width in pixels of the thumbnail, or of the smaller picture if that has fewer."""
TINY_SIDE, TINY_BLUR = 12, 2.7
"""Pictures with a shorter side would lose all that they differ by, so they get this blur."""
FAINT_DETAIL = 0.3
"""Grey levels of detail that count half as much as strong detail."""
MIN_CORRELATION = 0.7
"""The least mean correlation of two copies' detail."""
NOISE, NOISE_PER_CONTRAST = 6, 0.5
"""What two copies may differ by at any place: grey levels, and a share of the contrast there."""
COLOUR_WEIGHT = 1 / 3
"""JPEG keeps far less of colour than of brightness."""
MAX_GAIN = 1.6
"""The most by which a copy is brighter. Beyond that, too much of it is clipped."""
REGIONS = 16
SHARED_WEIGHT = 0.02
"""The weight of detail that a different picture has too."""
MIN_SHARERS = 8
"""Detail that this many pictures have in common counts as shared, even if none clearly differs."""
SEARCHED_AT_ONCE, COMPARED_AT_ONCE = 32, 32


class Thumbnails(NamedTuple):
    pixels: Tensor
    """N x 3 x `SIDE` x `SIDE` bytes of each whole picture."""
    sides: Tensor
    """The shorter side that each picture had."""


def thumbnail(picture: Picture) -> np.ndarray:
    """3 x `SIDE` x `SIDE` bytes. Other bands than colours are averaged in three groups."""
    if isinstance(picture, np.ndarray):
        groups = np.array_split(picture.repeat(RGB, axis=2), RGB, axis=2)
        pixels = np.dstack([bands.mean(axis=2) for bands in groups])
        picture = Image.fromarray(pixels.round().astype(np.uint8))
    resized = picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS)
    return np.asarray(resized).transpose(2, 0, 1)


class Comparison(NamedTuple):
    """How N pairs differ. The maps are N x `REGIONS` x `REGIONS`, over the second picture."""

    difference: Tensor
    """The largest difference at any place, as a share of what copies may have."""
    detail: Tensor
    """How much detail a region has, from 0 where both pictures are plain to 1."""
    correlation: Tensor


class Matcher:
    """Compares pictures, and remembers the regions that each shares with different ones."""

    def __init__(self, thumbnails: Thumbnails) -> None:
        self.thumbnails = thumbnails
        chunks = thumbnails.pixels.split(1024)
        self.coarse = torch.cat([_coarse_crops(chunk, sizes=1)[:, 0] for chunk in chunks])
        count = len(self.coarse)
        self.best_with_different = torch.zeros(count, REGIONS, REGIONS)
        """For each image's regions, the highest correlation with a different picture."""
        self.correlation_sums = torch.zeros(count, REGIONS, REGIONS)
        self.comparisons = torch.zeros(count)

    def scores(self, pairs: Tensor) -> Tensor:
        """For N x 2 indices, the correlation of each pair's detail. It is 0 unless they match."""
        both_ways = torch.cat([pairs, pairs.flip(1)])  # Either may be a crop of the other.
        correlations, crops = self._best_crops(both_ways)
        best, way = correlations.view(2, -1).max(dim=0)
        chosen = torch.arange(len(pairs)) + way * len(pairs)
        pairs, crops = both_ways[chosen], crops[chosen]

        alike = []
        chunks = _chunks(torch.nonzero(best >= MIN_COARSE_CORRELATION)[:, 0], COMPARED_AT_ONCE)
        for rows in with_progress(chunks, "Comparing pictures", len(chunks)):
            difference, detail, correlation = _compare(self.thumbnails, pairs[rows], crops[rows])
            is_alike = (difference <= 1) & (_weighted_mean(correlation, detail) >= MIN_CORRELATION)
            self._record(pairs[rows], correlation, is_alike)
            alike.append((rows[is_alike], detail[is_alike], correlation[is_alike]))

        # Only now is it known which regions other pictures have too. Those count for little.
        scores = torch.zeros(len(pairs))
        for rows, detail, correlation in alike:
            weights = detail * (1 - self._shared(pairs[rows, 1]) + SHARED_WEIGHT)
            score = _weighted_mean(correlation, weights)
            scores[rows] = score.clamp(max=1) * (score >= MIN_CORRELATION)
        return scores

    def _best_crops(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The best coarse correlation of each second picture with a crop of the first.

        With it comes twice that crop's number, plus 1 if it is mirrored.
        """
        correlations = torch.zeros(len(pairs))
        crops = torch.zeros(len(pairs), dtype=torch.int64)
        wholes, counts = pairs[:, 0].unique(return_counts=True)
        rows_by_whole = pairs[:, 0].argsort().split(counts.tolist())
        starts = range(0, len(wholes), SEARCHED_AT_ONCE)
        for start in with_progress(starts, "Aligning pictures", len(starts)):
            some = slice(start, start + SEARCHED_AT_ONCE)
            rows = torch.cat(rows_by_whole[some])
            parts = self.coarse[pairs[rows, 1]]
            mirrored = parts.unflatten(1, (COARSE_SIDE, COARSE_SIDE)).flip(2).flatten(1)
            both = torch.stack([parts, mirrored], dim=1).split(counts[some].tolist())
            candidates = _coarse_crops(self.thumbnails.pixels[wholes[some]])
            tried = torch.cat([own @ cut.T for own, cut in zip(both, candidates, strict=True)])
            correlations[rows], crops[rows] = tried.mT.flatten(1).max(dim=1)
        return correlations, crops

    def _record(self, pairs: Tensor, correlation: Tensor, is_alike: Tensor) -> None:
        different = correlation * ~is_alike[:, None, None]
        for images in pairs.T:
            places = images.view(-1, 1, 1).expand_as(correlation)
            self.best_with_different.scatter_reduce_(0, places, different, "amax")
            self.correlation_sums.index_add_(0, images, correlation)
            self.comparisons.index_add_(0, images, torch.ones(len(images)))

    def _shared(self, images: Tensor) -> Tensor:
        """For each region of these images, how far others share it, from 0 to 1."""
        counts = self.comparisons[images, None, None]
        mean_with_many = self.correlation_sums[images] / counts * (counts >= MIN_SHARERS)
        correlation = mean_with_many.maximum(self.best_with_different[images])
        return ((correlation - 0.5) / 0.3).clamp(0, 1)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(dim=(1, 2)) / (weights.sum(dim=(1, 2)) + 1e-6)


def _chunks(rows: Tensor, size: int) -> tuple[Tensor, ...]:
    return rows.split(size) if len(rows) else ()


def _coarse_crops(pixels: Tensor, sizes: int | None = None) -> Tensor:
    """N x crops unit vectors: a difference of Gaussians of each crop. The first is the whole.

    `sizes` limits how many of the sizes in `CROPS` are taken.
    """
    images = grey(pixels.float())[:, 0]
    images = images - images.mean(dim=(1, 2), keepdim=True)

    def resampled(window: Tensor) -> Tensor:
        return torch.einsum("ayh,nhw,bxw->nabyx", window, images, window).flatten(1, 2)

    parts = []
    for share, places in itertools.islice(CROPS.items(), sizes):
        fine = resampled(_window(share, places, blur=0.5))
        broad = resampled(_window(share, places, blur=1.5))
        parts.append(F.normalize((fine - broad).flatten(2), dim=2, eps=0.5))
    return torch.cat(parts, dim=1)


def _crop_starts(share: float, places: int) -> Tensor:
    return (1 - share) * (torch.linspace(0, 1, places) if places > 1 else torch.tensor([0.5]))


@functools.cache
def _window(share: float, places: int, blur: float) -> Tensor:
    """Places x `COARSE_SIDE` x `SIDE` weights, which crop, blur and shrink along one axis."""
    step = share * SIDE / COARSE_SIDE
    centres = SIDE * _crop_starts(share, places)[:, None] + (torch.arange(COARSE_SIDE) + 0.5) * step
    distances = (torch.arange(SIDE) + 0.5 - centres[..., None]) / (blur * step)
    return (-(distances**2) / 2).softmax(dim=2)


@functools.cache
def _crop_boxes() -> Tensor:
    """For each crop of `_coarse_crops`: half its width and height, and its centre, from -1 to 1."""
    return torch.tensor(
        [
            [share, share, 2 * left + share - 1, 2 * top + share - 1]
            for share, places in CROPS.items()
            for top, left in itertools.product(_crop_starts(share, places).tolist(), repeat=2)
        ]
    )


class Blur:
    """Gaussian filters of one, two and three times each pair's own width."""

    def __init__(self, sigmas: Tensor) -> None:
        distinct, which = sigmas.unique(return_inverse=True)
        places = torch.arange(SIDE)
        widths = torch.arange(1, 4)[:, None] * distinct
        distances = (places - places[:, None]) / widths[..., None, None, None]
        self.weights = (-(distances**2) / 2).clamp(min=-30).softmax(dim=4)[:, which]

    def __call__(self, images: Tensor, times: int = 1) -> Tensor:
        return self.weights[times - 1] @ images @ self.weights[times - 1].mT

    def detail(self, images: Tensor) -> Tensor:
        """The images in grey, without their broad shading: a difference of Gaussians."""
        shades = grey(images)
        return self(shades) - self(shades, times=3)


def _compare(thumbnails: Thumbnails, pairs: Tensor, crops: Tensor) -> Comparison:
    """Align each pair from its best coarse crop, match their brightness, and compare them."""
    wholes, parts = pairs.T
    sides = torch.minimum(thumbnails.sides[wholes], thumbnails.sides[parts])
    sigmas = torch.where(sides < TINY_SIDE, TINY_BLUR, BLUR * (SIDE / sides).clamp(min=1))
    blur = Blur(sigmas)
    whole, part = thumbnails.pixels[wholes].float(), thumbnails.pixels[parts].float()
    boxes = _crop_boxes()[crops // 2]
    is_mirrored = crops % 2 == 1
    boxes[is_mirrored, 0] *= -1
    aligned = _aligned(whole, part, boxes, blur)
    unclipped, second = _equally_bright(aligned, part, blur)
    first = unclipped.clamp(0, WHITE)

    # A local correlation, like SSIM's term for contrast and structure.
    first_detail, second_detail = blur.detail(first), blur.detail(second)
    first_energy = blur(first_detail.square(), times=2)
    second_energy = blur(second_detail.square(), times=2)
    covariance = blur(first_detail * second_detail, times=2)
    correlation = 2 * covariance / (first_energy + second_energy + 1e-6)
    larger, smaller = first_energy.maximum(second_energy), first_energy.minimum(second_energy)
    maps = torch.cat([larger / (larger + FAINT_DETAIL**2), correlation], dim=1)
    regions = F.adaptive_avg_pool2d(maps, REGIONS)

    residual = blur(first - second)
    shade = grey(residual)
    colour = (residual - shade).abs().amax(dim=1, keepdim=True) * COLOUR_WEIGHT
    clipped = blur(grey((unclipped - WHITE).relu()), times=2)
    allowed = NOISE + NOISE_PER_CONTRAST * smaller.sqrt() + clipped
    # The rim is left out, as resampling invents it.
    differences = (torch.maximum(shade.abs(), colour) / allowed)[..., 1:-1, 1:-1].flatten(1)
    # The better two pictures agree elsewhere, the less a spot may differ.
    slack = (0.6 + 8 * differences.mean(dim=1)).clamp(max=1)
    difference = differences.amax(dim=1) / slack
    return Comparison(difference, detail=regions[:, 0], correlation=regions[:, 1])


def _aligned(whole: Tensor, part: Tensor, boxes: Tensor, blur: Blur) -> Tensor:
    """The crop of `whole` that fits `part` best, found from `boxes` by Gauss-Newton steps."""
    places = (2 * torch.arange(SIDE) + 1) / SIDE - 1
    grid = torch.stack(torch.meshgrid(places, places, indexing="xy"), dim=2)

    def cut(images: Tensor, mode: str) -> Tensor:
        at = grid * boxes[:, None, None, :2] + boxes[:, None, None, 2:]
        return F.grid_sample(images, at, mode, "border", align_corners=False)

    shades, wanted = grey(whole), blur.detail(part)
    for _ in range(FITTING_STEPS):
        detail = blur.detail(cut(shades, "bilinear"))[:, 0]
        down, across = torch.gradient(detail, spacing=2 / SIDE, dim=(1, 2))
        # By the box's width, height, x and y, and by a gain in contrast.
        jacobian = [across * grid[..., 0], down * grid[..., 1], across, down, detail]
        moves, gain = _least_squares(jacobian, wanted).split(4, dim=1)
        steps = (moves / gain.clamp(min=0.2)).clamp(-0.03, 0.03)
        boxes = boxes + steps * boxes[:, :2].repeat(1, 2)
    return cut(whole, "bicubic").clamp(0, WHITE)


def _equally_bright(first: Tensor, second: Tensor, blur: Blur) -> tuple[Tensor, Tensor]:
    """The darker picture of each pair, brightened to fit the other once clipped, and that other."""
    is_first_darker = (first - second).mean(dim=(1, 2, 3), keepdim=True) < 0
    dark = torch.where(is_first_darker, first, second)
    bright = torch.where(is_first_darker, second, first)
    wanted = blur(bright)
    gain = dark.new_ones(len(dark), 1, 1, 1)
    shift = torch.zeros_like(gain)
    fitted = dark
    for _ in range(FITTING_STEPS):
        is_unclipped = (fitted < WHITE).float()
        jacobian = [blur(is_unclipped * dark), blur(is_unclipped)]
        residual = wanted - blur(fitted.clamp(0, WHITE))
        gain_step, shift_step = _least_squares(jacobian, residual).T[..., None, None, None]
        gain = (gain + gain_step).clamp(1 / MAX_GAIN, MAX_GAIN)
        shift = shift + shift_step
        fitted = gain * dark + shift
    return fitted, bright


def _least_squares(terms: list[Tensor], wanted: Tensor) -> Tensor:
    """For each of N pictures, the weights at which its `terms` add up to what is `wanted`."""
    basis = torch.stack(terms, dim=1).flatten(2)
    normal = basis @ basis.mT
    right = basis @ wanted.flatten(1)[..., None]
    damping = torch.diag_embed(1 + 1e-4 * normal.diagonal(dim1=1, dim2=2))
    return torch.linalg.solve(normal + damping, right)[..., 0]

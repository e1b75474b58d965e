"""A second, closer look at the place where a patch head finds an image's subject.

The close-up's features stand beside the whole image's as further groups. So the classifier weighs
them by its labels, and is fitted, left out and calibrated as any other.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from guess_solo.classify.heads.patch_head import PatchHead, peaks
from guess_solo.data.pictures import WHITE
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.features.digests import weights_digest
from guess_solo.features.encoder import VARIANT, Encoder, Features, Identity
from guess_solo.models.descriptors import Described
from guess_solo.models.grids import Grids, with_grids
from guess_solo.models.projection import LEVELS, rounded, step_of
from guess_solo.models.sizes import Size, bicubic_weights, resized, sides

ZOOM = 2
"""A close-up is cut from the image at this many times the run's size."""
CLOSE_SHARE = 5 / 8
"""Its side as a share of the run's size. So it shows about a third of the image's width."""


class CloseUp(nn.Module):
    """Describes a part of an image. A plain vision transformer does so on fewer patches."""

    def __init__(self, described: Described, size: Size) -> None:
        super().__init__()
        self.size = sides(size)
        self.cut_size = round(CLOSE_SHARE * self.size[0]), round(CLOSE_SHARE * self.size[1])
        self.described: Any = described
        if type(described.network).__name__ == "VisionTransformer":
            patches: Any = self.described.network.patch_embed
            pairs = zip(patches.grid_size, patches.patch_size, strict=True)
            height, width = (round(CLOSE_SHARE * count) * side for count, side in pairs)
            self.size = self.cut_size = height, width
            self.described = copy.deepcopy(described, {id(p): p for p in described.parameters()})
            self.described.network.set_input_size(self.size)

    def cut(self, images: Tensor, centres: Tensor) -> Tensor:
        """The parts of N x C x H x W `images` around N x 2 shares of the way across and down."""
        (height, width), (rows, columns) = images.shape[2:], self.cut_size
        # The quarter keeps a start from lying between two pixels, where runtimes round differently.
        left = (centres[:, 0] * width - columns / 2 + 0.25).round().clamp(0, width - columns)
        top = (centres[:, 1] * height - rows / 2 + 0.25).round().clamp(0, height - rows)
        down = top.long()[:, None] + torch.arange(rows, device=images.device)
        across = left.long()[:, None] + torch.arange(columns, device=images.device)
        channels = images.shape[1]
        strips = images.gather(2, down[:, None, :, None].expand(-1, channels, -1, width))
        return strips.gather(3, across[:, None, None, :].expand(-1, channels, rows, -1))

    def forward(self, parts: Tensor) -> Tensor:
        return rounded(self.described(resized(parts, self.size)))


class Overview(nn.Module):
    """Gives the grids of images that are `ZOOM` times as large as the run's `steps` make them."""

    def __init__(self, described: Described, steps: Preprocessing) -> None:
        super().__init__()
        self.described, self.has_bytes = described, steps.bands is None
        self.mean, self.std = map(nn.Buffer, torch.tensor([steps.mean, steps.std])[..., None, None])
        self.down, self.across = (nn.Buffer(_shrinking(side)) for side in sides(steps.crop))

    def forward(self, images: Tensor) -> Grids:
        with torch.autocast(images.device.type, enabled=False):
            if self.has_bytes:  # Sums of whole levels are exact, so an export gives the same ones.
                levels = ((images * self.std + self.mean) * WHITE).round()
                levels = (self.down @ (levels @ self.across.T).round()).round().clamp(0, WHITE)
                small = (levels / WHITE - self.mean) / self.std
            else:
                small = self.down @ images @ self.across.T
        return with_grids(self.described.network, small)

    def patches(self, grids: Grids) -> Tensor:
        """N x H x W x C: what a patch head sees. Its rows have an RMS length of about 1."""
        with torch.autocast(grids.middle.device.type, enabled=False):
            middle, last = self.described.middle(grids.middle), self.described.last(grids.last)
        is_alike = middle.shape[:3] == last.shape[:3]
        patches = torch.cat([middle, last], dim=3) if is_alike else middle
        return patches / patches.shape[3] ** 0.5


def _shrinking(side: int) -> Tensor:
    """The bicubic matrix from `ZOOM` times a `side` to that side, in short binary fractions."""
    start, longer = torch.zeros(1), ZOOM * side
    return (bicubic_weights(start, start + longer, longer, side)[0] * 2**12).round() / 2**12


class WithCloseUp(nn.Module):
    """Gives a row for each image: its features, those of its close-up, and its flattened heat map.

    It takes images that are `ZOOM` times as large as the run's `steps` make them.
    """

    def __init__(self, described: Described, head: PatchHead, steps: Preprocessing) -> None:
        super().__init__()
        self.described, self.groups = described, 2 * described.groups
        self.overview, self.close_up = Overview(described, steps), CloseUp(described, steps.crop)
        self.weight, self.bias, self.grid = nn.Buffer(head.weight), nn.Buffer(head.bias), head.grid

    def forward(self, images: Tensor) -> Tensor:
        grids = self.overview(images)
        with torch.autocast(images.device.type, enabled=False):
            heat = PatchHead(self.weight, self.bias, self.grid).heat(self.overview.patches(grids))
        close = self.close_up(self.close_up.cut(images, peaks(heat)))
        return as_rows(self.described.describe(grids), close, heat)


def as_rows(whole: Tensor, close: Tensor, heat: Tensor) -> Tensor:
    """Rows that take a byte a value. In the map, only the peak reaches the highest level."""
    features = rounded(torch.cat([whole, close], dim=1))
    return torch.cat([features, (LEVELS * heat.flatten(1)).floor() * step_of(features)], dim=1)


def heat_in(features: Features, encoder: Encoder) -> Tensor:
    """The N x H x W maps that an encoder from `with_close_ups` has given with these features."""
    [rows] = features.parts.values()
    return rows[:, sum(encoder.groups) :].unflatten(1, tuple(encoder.identity.map_size))


def zoomed(steps: Preprocessing) -> Preprocessing:
    def larger(size: Size) -> Size:
        return ZOOM * size if isinstance(size, int) else (ZOOM * size[0], ZOOM * size[1])

    return replace(steps, resize=larger(steps.resize), crop=larger(steps.crop))


def with_close_ups(encoder: Encoder, head: PatchHead) -> Encoder:
    """The encoder of a described network, with close-ups where `head` finds the subjects."""
    [plain] = encoder.parts
    part = f"close-ups of {plain}{VARIANT}{weights_digest([head.weight, head.bias])[:16]}"
    identity = Identity(
        parts=[[part]],
        fingerprints=encoder.fingerprints,
        groups=2 * encoder.groups,
        is_plain=True,
        rounded=[part],
        map_size=head.grid,
    )
    networks = _Networks(encoder, head)
    steps = zoomed(encoder.preprocessing)
    return replace(encoder, networks=networks, preprocessing=steps, known=identity)


class _Networks(Sequence[nn.Module]):
    """It is built on first use, so that a command which finds all its features loads no network."""

    def __init__(self, encoder: Encoder, head: PatchHead) -> None:
        self._encoder, self._head = encoder, head

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: Any) -> Any:
        return self._built[index]

    @cached_property
    def _built(self) -> list[nn.Module]:
        described: Any = self._encoder.networks[0]
        return [WithCloseUp(described, self._head, self._encoder.preprocessing)]

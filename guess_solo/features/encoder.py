"""The one loop that sends images through networks."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.config.data import Unreadable
from guess_solo.config.hardware import (
    FAST,
    choose_device,
    count_workers,
    evaluation_precision,
    memory_format,
)
from guess_solo.config.schema import Config
from guess_solo.data.archives import Stamp, stamp
from guess_solo.data.boxes import file_by_file
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import Picture
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.reading import Skips, for_a_sample, read_each
from guess_solo.errors import InputError
from guess_solo.features.digests import file_digests, picture_digest, weights_digest
from guess_solo.features.engines import driven_by, engines_for
from guess_solo.features.forward import Forward, batch_size
from guess_solo.features.packing import pack, unpack
from guess_solo.features.store import Store
from guess_solo.messages import Progress, log, with_progress
from guess_solo.models.descriptors import Described
from guess_solo.models.grids import Engine
from guess_solo.models.sizes import sides
from guess_solo.models.teachers import combine, parts_of

LOOKED_UP_AT_ONCE = 4096
IMAGES_A_PART = 8192
"""The default's features of this many images take 80 MB."""
DRAFT_FACTOR = 1.5
"""In `FAST` precision, a large JPEG is decoded at no less than this times the network's size."""
VERSION = 1
"""Part of each key in the store. Raise it if the way from a file to a network's input changes."""
VARIANT = "@"
"""In a part's name, what follows it tells variants apart. The store keeps only an image's last."""


class SavedFeatures(NamedTuple):
    """The features of images as they once were. They hold, whatever their files are now."""

    rows: Mapping[str, int] = {}
    """The row of each image's name."""
    digests: Sequence[bytes] = ()
    parts: Mapping[str, Mapping[bytes, bytes]] = {}
    """For some of `Encoder.parts`, what the store would hold under some of the `digests`."""


@dataclass(frozen=True)
class Features:
    """The features of the images that could be read."""

    images: ImageSet
    vectors: Tensor
    """Blocks x N x D, on the CPU."""
    digests: list[bytes]
    """The digest of each image's content. They are empty where there is no store."""
    parts: dict[str, Tensor]
    new: int
    """The number of images that had to go through a network."""

    @property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.images.labels)

    @property
    def side_by_side(self) -> Tensor:
        """The blocks' features in one row for each image: N x (blocks * D)."""
        return self.vectors.transpose(0, 1).flatten(1)

    def select(self, rows: np.ndarray) -> "Features":
        digests = [self.digests[row] for row in np.arange(len(self.images))[rows]]
        parts = {key: values[rows] for key, values in self.parts.items()}
        return Features(self.images.select(rows), self.vectors[:, rows], digests, parts, new=0)


class Runtime(NamedTuple):
    """Where and how features are computed."""

    device: torch.device
    precision: str = "32-true"
    threads: int = 1
    unreadable: Unreadable = "skip"


class Identity(NamedTuple):
    """All that it takes to find an encoder's features in the store, without its networks."""

    parts: list[list[str]]
    """For each block, a digest of the weights and the input of each network that sees pixels."""
    fingerprints: list[str]
    """For each block, what a classifier that was fitted on it knows it by."""
    groups: Sequence[int]
    """The widths of a network's own features and of its descriptors, if it has any."""
    is_plain: bool
    """Whether each block's features are those of its only part."""
    rounded: Sequence[str] = ()
    """The parts whose features take a byte each."""
    map_size: Sequence[int] = ()
    """The height and width of a heat map, if the only part gives one after its features."""


def undescribed(features: Tensor, groups: Sequence[int]) -> Tensor:
    """The network's own features, without descriptors. Crops and mirrors change them least."""
    return features[..., : groups[0]] if groups else features


def _tag(part: str) -> bytes:
    """What stands before a variant's values in the store."""
    return part.partition(VARIANT)[2].encode()


def _is_rounded(part: nn.Module) -> bool:
    return isinstance(part, Described) and part.projection is not None


def frozen(network: nn.Module, device: torch.device) -> nn.Module:
    return network.eval().to(device, memory_format=memory_format(device))  # type: ignore[call-overload]


@dataclass(frozen=True)
class Encoder:
    """A network for each block, with the preprocessing that they share.

    A joined network is taken apart, and each part's features are stored by themselves. So a
    teacher sees an image once for all blocks, all snapshots and the verdict.
    """

    networks: Sequence[nn.Module]
    preprocessing: Preprocessing
    runtime: Runtime
    store: Store | None = None
    keeps_features: bool = True
    """Whether the store holds the features, or only the files' digests."""
    known: Identity | None = None
    """If it is given, the `networks` are touched only for a new image."""

    def of(self, networks: Sequence[nn.Module]) -> Self:
        """An encoder like this one, with other networks."""
        return replace(self, networks=networks, known=None)

    def strict(self) -> Self:
        """A copy that refuses an unreadable image, for images that it has read before."""
        runtime = self.runtime._replace(unreadable="error")
        return replace(self, runtime=runtime, known=self.identity)

    def for_a_sample(self) -> Self:
        """A copy that skips any share of unreadable images, for a few out of many."""
        runtime = self.runtime._replace(unreadable=for_a_sample(self.runtime.unreadable))
        return replace(self, runtime=runtime)

    @cached_property
    def identity(self) -> Identity:
        if self.known:
            return self.known

        def key(part: nn.Module) -> str:
            weights, size = weights_digest(part.state_dict().values()), getattr(part, "size", None)
            steps = sorted(self.preprocessing.described().items())
            return hashlib.sha256(f"{weights}{size}{steps}".encode()).hexdigest()

        first, networks = self.networks[0], self.networks
        blocks = [{part: key(part) for part in parts_of(network)} for network in networks]
        return Identity(
            [list(block.values()) for block in blocks],
            [f"{weights_digest(n.parameters())}{getattr(n, 'share', '')}" for n in networks],
            first.groups if isinstance(first, Described) else (),
            all(parts_of(network) == [network] for network in networks),
            [name for block in blocks for part, name in block.items() if _is_rounded(part)],
        )

    @property
    def groups(self) -> tuple[int, ...]:
        return tuple(self.identity.groups)

    @property
    def fingerprints(self) -> list[str]:
        return self.identity.fingerprints

    @property
    def parts(self) -> list[str]:
        """The digests of the distinct networks that see pixels."""
        return list(dict.fromkeys(itertools.chain.from_iterable(self.identity.parts)))

    @cached_property
    def modules(self) -> dict[str, nn.Module]:
        """The distinct networks that see pixels, by their digests."""
        blocks = zip(self.identity.parts, map(parts_of, self.networks), strict=True)
        return {key: part for block in blocks for key, part in zip(*block, strict=True)}

    @cached_property
    def engines(self) -> dict[nn.Module, Engine]:
        is_quantised = self.runtime.precision == FAST and self.runtime.device.type == "cpu"
        return engines_for(self.modules.values()) if is_quantised else {}

    @cached_property
    def forwards(self) -> dict[str, Forward]:
        device, precision, *_ = self.runtime
        return {
            key: Forward(network, self.preprocessing, device, precision)
            for key, network in self.modules.items()
        }

    def settings_key(self, images: ImageSet) -> str:
        """A text for all that these images' features depend on, besides networks and pixels."""
        device, precision, *_ = self.runtime
        return f"{VERSION} {device.type} {precision} {images.file_checks} {images.bands!r}"

    def kind_of(self, part: str, images: ImageSet) -> str:
        """The store's `kind` for one part's features of these images."""
        return f"features {part.partition(VARIANT)[0]} {self.settings_key(images)}"

    def keep(self, known: Features, vectors: Tensor) -> None:
        """Store the N x D `vectors` as the only network's features of `known`'s images."""
        if not self.store:
            return
        [part], images, digests = self.parts, known.images, known.digests
        now = (
            [d for d, _ in file_digests(images.names(), self.store)]
            if images.has_files
            else digests
        )
        rows = zip(digests, now, self.packed(part, vectors.numpy()), strict=True)
        unchanged = {digest: value for digest, last, value in rows if digest == last}
        self.store.put(self.kind_of(part, images), unchanged)

    def packed(self, part: str, vectors: np.ndarray) -> list[bytes]:
        """What the store holds for each of one part's N x D features."""
        return pack(vectors, part in self.identity.rounded)

    def saved(self, features: Features, names: Sequence[str]) -> SavedFeatures:
        """A copy of what the store holds of these `features`, whose images have these `names`."""
        parts = {
            part: dict(zip(features.digests, self.packed(part, vectors.numpy()), strict=True))
            for part, vectors in features.parts.items()
        }
        return SavedFeatures({name: row for row, name in enumerate(names)}, features.digests, parts)

    def embed(self, images: ImageSet, saved: SavedFeatures | None = None) -> Features:
        """The features of the readable images. Only those that are new go through a network.

        An image whose name is in `saved` is taken as it was then.
        """
        skips = Skips(self.runtime.unreadable, len(images))
        features = self._embed(images, saved or SavedFeatures(), skips)
        skips.finish()
        assert features
        return features

    def drafts(self, images: ImageSet) -> ImageSet:
        """The images, decoded no larger than this encoder's precision needs."""
        side = round(DRAFT_FACTOR * max(sides(self.preprocessing.resize)))
        return replace(images, draft_side=side if self.runtime.precision == FAST else None)

    def _embed(self, images: ImageSet, saved: SavedFeatures, skips: Skips) -> Features | None:
        images = self.drafts(images)
        work = _Pass(self, images, saved, skips)
        rows = work.run()
        if not len(rows):
            return None
        is_whole = len(rows) == len(images)
        parts = {
            key: torch.from_numpy(values if is_whole else values[rows])
            for key, values in work.values.items()
        }
        blocks = [parts[keys[0]] for keys in self.identity.parts]
        if self.identity.map_size:
            blocks = [blocks[0][:, : sum(self.groups)]]
        if not self.identity.is_plain:
            pairs = zip(self.networks, self.identity.parts, strict=True)
            blocks = [combine(network, [parts[key] for key in keys]) for network, keys in pairs]
        vectors = torch.stack(blocks) if len(blocks) > 1 else blocks[0][None]
        digests = [work.digests[row] or b"" for row in rows]
        read = replace(images.select(rows), draft_side=None)
        return Features(read, vectors, digests, parts, len(work.new))

    def embed_in_parts(self, images: ImageSet) -> Iterator[Features]:
        """Yield what `embed` gives for one stretch of the images at a time, in bounded memory."""
        skips, progress = Skips(self.runtime.unreadable, len(images)), Progress(0, len(images))
        for start in range(0, len(images), IMAGES_A_PART):
            if progress.is_due():
                log.info("Image %d of %d%s", start, len(images), progress.left(start))
            part = images.select(slice(start, start + IMAGES_A_PART))
            if features := self._embed(part, SavedFeatures(), skips):
                yield features
        skips.finish()


def encoder_for(
    cfg: Config, networks: Sequence[nn.Module], centre: float | None, store: Store | None = None
) -> Encoder:
    """An encoder of `networks` that reads images as `cfg` says. See `Preprocessing.of`."""
    steps = Preprocessing.of(cfg.input_view, centre, cfg.data.bands)
    where = choose_device(cfg), evaluation_precision(cfg), count_workers(cfg)
    return Encoder(networks, steps, Runtime(*where, cfg.data.unreadable), store)


@dataclass
class _Pass:
    """One call of `Encoder.embed`, which fills in a row for each image and part."""

    encoder: Encoder
    images: ImageSet
    saved: SavedFeatures
    skips: Skips
    values: dict[str, np.ndarray] = field(default_factory=dict)
    new: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        count, self.store = len(self.images), self.encoder.store
        self.is_done = {key: np.zeros(count, bool) for key in self.encoder.parts}
        self.digests: list[bytes | None] = [None] * count
        self.stamps: list[Stamp | None] = [None] * count
        self.names = self.images.names()

    def run(self) -> np.ndarray:
        """Return the rows that have all their features."""
        replaced: list[int] = []
        if self.store and self.images.has_files:
            for row, found in enumerate(file_digests(self.names, self.store)):
                self.digests[row], self.stamps[row] = found
            replaced = self._take_saved_digests()
            known = [row for row, digest in enumerate(self.digests) if digest]
            for start in range(0, len(known), LOOKED_UP_AT_ONCE):
                self._look_up(known[start : start + LOOKED_UP_AT_ONCE])

        missing = set(self._rows(done=False))
        for row in sorted(missing.intersection(replaced)):
            self.skips.add(InputError(f"The image {self.names[row]} is gone, or has changed."))
        if readable := sorted(missing.difference(replaced)):
            self._embed(file_by_file(self.names, readable))
        return np.array(self._rows(done=True), int)

    def _take_saved_digests(self) -> list[int]:
        """Give each saved image its saved digest. Returns the rows whose files have another."""
        replaced = []
        for row, name in enumerate(self.names):
            place = self.saved.rows.get(name)
            if place is not None and self.digests[row] != self.saved.digests[place]:
                self.digests[row] = self.saved.digests[place]
                replaced.append(row)
        return replaced

    def _embed(self, rows: list[int]) -> None:
        device, (_, height, width) = self.encoder.runtime.device, self.encoder.preprocessing.shape
        for network in self.encoder.modules.values():
            frozen(network, device)
        size = batch_size(device, height * width)
        # A GPU leaves the cores free to read its next batch.
        framed = self._framed(rows, ahead=0 if device.type == "cpu" else size)
        while batch := dict(itertools.islice(framed, size)):
            self._look_up(list(batch))  # A copy, or another command, may have stored them by now.
            self._compute(batch)

    def _rows(self, done: bool) -> list[int]:
        return np.flatnonzero(np.all(list(self.is_done.values()), axis=0) == done).tolist()

    def _fill(self, part: str, packed: Mapping[int, bytes]) -> None:
        if not packed:
            return
        rows = list(packed)
        vectors = unpack(list(packed.values()), part in self.encoder.identity.rounded)
        if part not in self.values:
            self.values[part] = np.empty((len(self.images), vectors.shape[1]), np.float32)
        self.values[part][rows], self.is_done[part][rows] = vectors, True

    def _look_up(self, rows: list[int]) -> None:
        if not self.store or not self.encoder.keeps_features:
            return
        for part, is_done in self.is_done.items():
            wanted = {row: self.digests[row] or b"" for row in rows if not is_done[row]}
            stored = self.store.get(self.encoder.kind_of(part, self.images), wanted.values())
            tag, saved = _tag(part), self.saved.parts.get(part, {})
            found = {key: own[len(tag) :] for key, own in stored.items() if own.startswith(tag)}
            values = {row: saved.get(digest) or found.get(digest) for row, digest in wanted.items()}
            self._fill(part, {row: value for row, value in values.items() if value})

    def _framed(self, rows: list[int], ahead: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the row and the pixels of each readable image, at the networks' size."""
        images, steps = self.images.select(np.array(rows, int)), self.encoder.preprocessing
        needs_digest, runtime = self.store and not images.has_files, self.encoder.runtime

        def frame(picture: Picture) -> tuple[np.ndarray, bytes | None]:
            digest = picture_digest(picture) if needs_digest else None
            return np.asarray(picture) if is_framed else steps.framed(picture), digest

        pixels = images.pixels
        if is_framed := pixels is not None and steps.is_framed(pixels):
            found = enumerate(frame(pixels[row]) for row in images.rows)
            results = with_progress(found, "Embedding images", len(images))
        else:
            task = "Embedding images"
            results = read_each(images, frame, self.skips, runtime.threads, task, ahead)
        for index, (framed, digest) in results:
            self.digests[rows[index]] = digest or self.digests[rows[index]]
            yield rows[index], framed

    def _compute(self, batch: dict[int, np.ndarray]) -> None:
        for part, forward in self.encoder.forwards.items():
            if not (rows := [row for row in batch if not self.is_done[part][row]]):
                continue
            firsts = {self.digests[row] or row: row for row in reversed(rows)}  # Copies go once.
            distinct = sorted(firsts.values())
            with driven_by(self.encoder.engines):
                outputs = forward(np.stack([batch[row] for row in distinct]))
            values = dict(zip(distinct, self.encoder.packed(part, outputs), strict=True))
            self._fill(part, {row: values[firsts[self.digests[row] or row]] for row in rows})
            self.new.update(rows)
            if self.store and self.encoder.keeps_features:
                tagged = {row: _tag(part) + value for row, value in values.items()}
                kept = {key: value for row, value in tagged.items() if (key := self._key(row))}
                self.store.put(self.encoder.kind_of(part, self.images), kept)

    def _key(self, row: int) -> bytes | None:
        """The digest to store a row under. None for a changed file, or a lone image in memory.

        A program that classifies frame after frame would otherwise fill the disk.
        """
        if self.images.has_files:
            return self.digests[row] if stamp(self.names[row]) == self.stamps[row] else None
        return self.digests[row] if self.skips.total > 1 else None

"""A run that is open for use: where its config becomes an encoder, a head and a store."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from guess_solo.classify.blocks import Blocks
from guess_solo.classify.classifier import Classifier, Damaged, read_classifier
from guess_solo.classify.close_ups import with_close_ups
from guess_solo.classify.heads.coverage import Audit
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.patch_head import PatchHead
from guess_solo.config.data import Data, Reading, resolved, table_overrides
from guess_solo.config.hardware import choose_device
from guess_solo.config.overrides import key_of, listed
from guess_solo.data.archives import stamp
from guess_solo.data.boxes import file_of
from guess_solo.data.finding import real_paths
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.columns import Columns
from guess_solo.data.sources.given import Images, data_of, places_in, table_of
from guess_solo.data.sources.sheets import read_sheet
from guess_solo.data.sources.trees import is_table, is_tree
from guess_solo.data.splits import with_validation
from guess_solo.data.table import Row, Table
from guess_solo.data.tiles import tiled
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder, Features, encoder_for
from guess_solo.features.store import Store
from guess_solo.messages import log
from guess_solo.runs.folder import Run
from guess_solo.runs.using import config_for_use


class LoadedRun:
    """A run with its encoder, head and store, under some `overrides`.

    `given` holds its images, if they came from Python. With `takes_unfinished`, blocks count as
    soon as they have a checkpoint.

    Attributes:
        head: The kind of classifier that a fit makes.
        in_use: Where `fitting` keeps the classifier between two calls.
        audited: Where `populations` keeps its audit.
    """

    def __init__(
        self,
        run: Run,
        overrides: Sequence[str] = (),
        given: Data | None = None,
        takes_unfinished: bool = False,
    ) -> None:
        self.run, self.overrides, self.given = run, listed(overrides), given
        self.cfg = config_for_use(run.config, overrides, given)
        self.store = Store(run.store_path)
        self._blocks = Blocks(run, self.cfg, self.store, takes_unfinished)
        self.unfinished = self._blocks.unfinished
        self.has_seen_labels = self._blocks.have_seen_labels
        self.in_use: dict[Any, Classifier] = {}
        self.audited: tuple[Classifier, Audit] | None = None
        self._stored: dict[Any, Classifier | None] = {}
        self.renew_encoder()

    def reading_with(self, overrides: Sequence[str]) -> Self:
        """The same run under further overrides, which only say how to read tables."""
        if not overrides:
            return self
        other = copy.copy(self)
        other.overrides = [*self.overrides, *overrides]
        other.cfg = config_for_use(self.run.config, other.overrides, self.given)
        return other

    @property
    def networks(self) -> list[nn.Module]:
        return self._blocks.networks

    def renew_encoder(self) -> None:
        """Take the networks as they now are. An encoder reads their weights' digests only once."""
        encoder = encoder_for(self.cfg, self._blocks, self.run.config.data.centre, self.store)
        self.encoder = self._blocks.identified(encoder)
        self._closer: tuple[PatchHead, Encoder] | None = None
        kind, epochs = self.cfg.evaluation.classifier, self.cfg.evaluation.probe_epochs
        self.head = Head(kind, epochs, choose_device(self.cfg), self.encoder.groups)

    def stored_classifier(self, is_needed: bool = True) -> Classifier | None:
        """What `classifier.pt` now holds. A damaged one counts as none, unless it `is_needed`."""
        version = stamp(self.run.classifier_path)
        if version not in self._stored:
            try:
                classifier = read_classifier(self.run)
            except Damaged:
                if is_needed:
                    raise
                return None
            self._stored.clear()
            self.in_use.clear()
            self._stored[version] = classifier
        return self._stored[version]

    @cached_property
    def seen(self) -> set[int]:
        """The checksums of the images whose labels have trained the networks."""
        inventory = self.run.read_inventory() if self.has_seen_labels else {}
        rows, checksums = [], []
        for name, (label, checksum, *place) in inventory.items():
            rows.append(Row(name, label or "", orbit=place[0] if place else ""))
            checksums.append(checksum)
        if not rows:
            return set()
        images = ImageSet.of(Table(rows), has_orbits=bool(rows[0].orbit))
        train, _ = with_validation((images, None), self.run.config.data)
        return {checksums[row] for row in train.labelled().rows} - {None}

    def overrides_for(self, images: Images) -> list[str]:
        """The overrides, after any answers that were given for the same tables at the last fit."""
        places = [Path(resolved(str(place))) for place in places_in(images)]
        stored = self.stored_classifier(is_needed=False) if places else None
        earlier = _earlier_answers(stored.labels.data, places) if stored else []
        if Reading.of(self.overrides).group_column:
            earlier = [item for item in earlier if key_of(item) != "data.group_level"]
        return [*earlier, *self.overrides]

    def images(self, images: Images, tile: int | None = None) -> ImageSet:
        """What a caller names or hands over, as this run reads it, and without labels.

        Files are cut into tiles of the side `tile`, or else of the one that the run was adapted on.
        """
        table, own = self._table_of(images), self.run.config.data.tile
        side = own if tile is None and not table.pictures else tile
        table = tiled(table, side, self.cfg.data.unreadable)
        return ImageSet.for_run(table, self.cfg.data).unlabelled()

    def uncut_images(self, images: Images) -> ImageSet:
        """As `images`, with one image for each that is named."""
        return ImageSet.for_run(self._table_of(images), self.cfg.data).unlabelled()

    def _table_of(self, images: Images) -> Table:
        reading = Reading.of(self.overrides_for(images))
        return table_of(images, self.cfg.data.file_channels, reading)

    def labelled(self, data: Images | None) -> Data | None:
        """The labelled images that `--data` names, or else those that the overrides do."""
        if data is not None:
            return data_of(data, self.cfg.data.file_channels, self.overrides_for(data))
        keys = {"data.dataset", "data.train_path"} & set(map(key_of, self.overrides))
        return self.cfg.data if keys else None

    def embed(self, images: ImageSet, is_quiet: bool = False) -> Features:
        """The images' features. It logs how many of them were new, unless it `is_quiet`."""
        features = self.encoder.embed(images)
        self._blocks.remember()
        if not is_quiet:
            _tell_of_new(len(features.images), features.new)
        return features

    def encoder_of(self, classifier: Classifier) -> Encoder:
        """The encoder of the features that a classifier answers by, kept for the next call."""
        if not classifier.patch_head:
            return self.encoder
        if not self._closer or self._closer[0] is not classifier.patch_head:
            self._closer = (
                classifier.patch_head,
                with_close_ups(self.encoder, classifier.patch_head),
            )
        return self._closer[1]

    def embed_in_parts(
        self, images: ImageSet, encoder: Encoder | None = None
    ) -> Iterator[Features]:
        """Yield the images' features one part at a time, in bounded memory."""
        read = new = 0
        for features in (encoder or self.encoder).embed_in_parts(images):
            read, new = read + len(features.images), new + features.new
            yield features
        self._blocks.remember()
        _tell_of_new(read, new)

    def fill_store(self, images: ImageSet, encoder: Encoder | None = None) -> None:
        for _ in self.embed_in_parts(images, encoder):
            pass


def _tell_of_new(read: int, new: int) -> None:
    if read > 1:
        more = f" The run's store had {read - new}." if read > new else ""
        log.info("Embedded %d new image(s).%s", new, more)


def _earlier_answers(fitted_on: Data, places: list[Path]) -> list[str]:
    """What the user said about a classifier's labels, if it still holds for these `places`.

    A column of groups holds for other tables too, and a level for other folders.
    """

    def if_there(column: str | None, tables: list[Path]) -> str | None:
        sheets = (read_sheet(table, may_be_empty=True) for table in tables)
        is_there = column and any(Columns(sheet, Reading()).named(column) for sheet in sheets)
        return column if is_there else None

    tables = [place for place in places if is_table(place)]
    same = [table for table in tables if table in fitted_on.train_places]
    root = fitted_on.image_root
    return table_overrides(
        path_column=if_there(fitted_on.path_column, same),
        label_column=if_there(fitted_on.label_column, same),
        image_root=root if same and root and is_tree(Path(root)) else None,
        group_column=if_there(fitted_on.group_column, tables),
        group_level=fitted_on.group_level if same or not tables else None,
    )


def without_excluded(images: ImageSet, paths: Iterable[str]) -> tuple[ImageSet, list[str]]:
    """The images less those that their own table or `paths` exclude, and the names of those."""
    if not images.table or not images.has_files:
        return images, []
    names, excluded = images.names(), set(real_paths(paths))
    is_out = np.array([images.table.rows[row].is_excluded for row in images.rows])
    if excluded:
        is_out |= [name in excluded or file_of(name) in excluded for name in real_paths(names)]
    if is_out.all():
        raise InputError(f"All {len(images)} image(s) are excluded by their labels' table.")
    if is_out.any():
        log.info("Leaving out %d excluded image(s).", is_out.sum())
    return images.select(~is_out), [name for name, out in zip(names, is_out, strict=True) if out]

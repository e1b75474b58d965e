"""A run that is open for use: where its config becomes an encoder, a head and a store."""

import collections
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from torch import nn

from guess_solo.classify.blocks import Blocks
from guess_solo.classify.classifier import Classifier, ClassifierUpdater
from guess_solo.classify.heads.head import Head
from guess_solo.config.data import Data
from guess_solo.config.hardware import choose_device
from guess_solo.config.overrides import key_of, listed
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.sources.files import Files
from guess_solo.data.sources.given import Images, data_of, source_of
from guess_solo.data.sources.orbits import Member
from guess_solo.data.splits import with_validation
from guess_solo.features.encoder import Features, encoder_for
from guess_solo.features.store import Store
from guess_solo.messages import log
from guess_solo.runs.folder import Run
from guess_solo.runs.using import config_for_use


class LoadedRun:
    """A run with its encoder, head and store, under some `overrides`.

    `given` holds its images, if they came from Python. With `takes_unfinished`, blocks count as
    soon as they have a checkpoint.
    """

    def __init__(
        self,
        run: Run,
        overrides: Sequence[str] = (),
        given: Data | None = None,
        takes_unfinished: bool = False,
    ) -> None:
        self.run, self.overrides, self.given = run, listed(overrides), given
        self.cfg = cfg = config_for_use(run.config, overrides, given)
        self.store = Store(run.store_path)
        self._blocks = Blocks(run, cfg, self.store, takes_unfinished)
        self.unfinished = self._blocks.unfinished
        self.has_seen_labels = self._blocks.have_seen_labels
        self.renew_encoder()

    @property
    def networks(self) -> list[nn.Module]:
        return self._blocks.networks

    def renew_encoder(self) -> None:
        """Take the networks as they now are. An encoder reads their weights' digests only once."""
        encoder = encoder_for(self.cfg, self._blocks, self.run.config.data.centre, self.store)
        self.encoder = self._blocks.identified(encoder)
        kind, epochs = self.cfg.evaluation.classifier, self.cfg.evaluation.probe_epochs
        self.head = Head(kind, epochs, choose_device(self.cfg), self.encoder.groups)

    @property
    def updater(self) -> ClassifierUpdater:
        parts = self.run, self.encoder, self.store, self.head, self.cfg.data
        return ClassifierUpdater(*parts, self.seen)

    @cached_property
    def seen(self) -> set[int]:
        """The checksums of the images whose labels have trained the networks."""
        if not self.has_seen_labels or not (entries := list(self.run.read_inventory().values())):
            return set()
        labels, sums, *places = zip(*entries, strict=True)
        members = list(map(Member, *places)) if places else []
        images = ImageSet.of(Files([""] * len(entries), labels, members), has_orbits=bool(members))
        train, _ = with_validation((images, None), self.run.config.data)
        return {sums[row] for row in train.labelled().rows} - {None}

    def images(self, images: Images) -> ImageSet:
        """What a caller names or hands over, as this run reads it, and without labels."""
        data = self.cfg.data
        source = source_of(images, data.file_channels)
        rows, labels = np.arange(len(source)), np.full(len(source), UNLABELLED)
        return ImageSet(source, rows, labels, [], bands=data.bands, file_checks=data.file_checks)

    def embed(self, images: ImageSet) -> Features:
        """The images' features. It logs how many of them were new."""
        features = self.encoder.embed(images)
        self._finish(len(features.images), features.new)
        return features

    def embed_in_parts(self, images: ImageSet) -> Iterator[Features]:
        """Yield the images' features one part at a time, in bounded memory."""
        read = new = 0
        for features in self.encoder.embed_in_parts(images):
            read, new = read + len(features.images), new + features.new
            yield features
        self._finish(read, new)

    def fill_store(self, images: ImageSet) -> None:
        collections.deque(self.embed_in_parts(images), maxlen=0)

    def _finish(self, read: int, new: int) -> None:
        self._blocks.remember()
        if read > 1:
            more = f" The run's store had {read - new}." if read > new else ""
            log.info("Embedded %d new image(s).%s", new, more)

    def labelled(self, data: Images) -> Data | None:
        """The labelled images that `--data` names, or else those that the overrides do."""
        if data is not None:
            return data_of(data, self.cfg.data.file_channels, self.overrides)
        keys = {"data.dataset", "data.train_path"} & set(map(key_of, self.overrides))
        return self.cfg.data if keys else None

    def classifier(self, data: Images = None) -> Classifier:
        """The classifier that predicts, fitted anew if `data` or an edited label calls for it."""
        classifier = self.updater.current(self.labelled(data))
        if classifier.warning:
            log.warning("%s", classifier.warning)
        origin = classifier.images, classifier.labels.data.place
        if classifier.memory is None:
            log.info(
                "Classifier: %d classes, fitted on %d images of %s",
                len(classifier.classes),
                *origin,
            )
        else:
            log.info(
                "All %d labels of %s are %s, so images are ranked by how unlike those they are.",
                *(*origin, classifier.classes[0]),
            )
        return classifier

"""Scores a run whose labels are of one class: how well strangeness finds the other classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.fitting import classifier_in_use, fit
from guess_solo.classify.heads.measures import auroc
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.maps import Maps
from guess_solo.config.data import Data
from guess_solo.config.schema import FORMAT_VERSION
from guess_solo.config.section import Role
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import Images
from guess_solo.data.splits import (
    check_no_label_is_lost,
    class_counts,
    has_one_class,
    labelled_only,
    named_splits,
)
from guess_solo.errors import InputError, NothingToScore
from guess_solo.features.digests import file_digests


@dataclass
class Ranking:
    loaded: LoadedRun
    classifier: Classifier
    data: Data
    images: ImageSet

    @classmethod
    def of(cls, loaded: LoadedRun, data: Images | None = None) -> Self | None:
        """The ranking for the labels of `data`, or else the run's. None for several classes."""
        own, named = loaded.cfg.data, loaded.labelled(data)
        stored = loaded.stored_classifier(is_needed=False)
        if not stored and _has_only_good_images(own):
            stored = classifier_in_use(loaded)
        ranker = stored if stored and stored.memory is not None else None
        source = own.pointing_at(named) if named else own
        if ranker and not named and not own.val_path:
            source = own.pointing_at(ranker.labels.data)
        if source.is_published or not (ranker or named):
            return None
        try:
            train, held_out = named_splits(source)
        except InputError:  # The usual scoring names the fault, or has a copy of the labels.
            return None

        check_no_label_is_lost(held_out, source)
        if named and has_one_class(train, source):
            return cls(loaded, fit(loaded, source), source, held_out or train)
        if ranker and (not named or ranker.classes[0] in class_counts(train, source)):
            check_no_label_is_lost(train, source)
            return cls(loaded, classifier_in_use(loaded), source, held_out or train)
        return None

    @cached_property
    def maps(self) -> Maps:
        """The strangeness and the map of each image that is not one of the known good ones."""
        images, memory = self.images, self.classifier.memory
        assert memory is not None
        if images.has_files:
            known = {digest for digest, _ in self.classifier.labels.content()}
            found = file_digests(images.names(), self.loaded.store)
            images = images.select(np.array([digest not in known for digest, _ in found], bool))
        if not images:
            raise self._nothing_to_score()
        return Maps.of_strangeness(self.loaded.encoder, memory, images)

    def report(self) -> dict[str, Any]:
        """The content of `evaluation.json`."""
        if len(np.unique(self.images.labelled().labels)) < 2:
            raise self._nothing_to_score()
        images, strangeness = self.maps.images, np.asarray(self.maps.strangeness)
        labels, good = np.array([*images.classes, ""])[images.labels], self.classifier.classes[0]
        is_good, faults = labels == good, sorted(set(labels.tolist()) - {good, ""})
        if not is_good.any() or not faults:
            raise self._nothing_to_score()

        def scores(is_fault: np.ndarray) -> dict[str, Any]:
            rows = is_fault | is_good
            return {
                "images": int(is_fault.sum()),
                "auroc": auroc(is_fault[rows], strangeness[rows]),
            }

        overall = scores(np.isin(labels, faults))
        overall |= {"good": good, "good_images": int(is_good.sum())}
        overall["classes"] = {name: scores(labels == name) for name in faults}
        return {
            "strangeness": overall,
            "format_version": FORMAT_VERSION,
            "method": self.loaded.cfg.method,
            "settings": self.loaded.cfg.evaluation.model_dump(),
            "data": self.data.values_of(Role.SOURCE),
        }

    def _nothing_to_score(self) -> NothingToScore:
        return NothingToScore(
            f"The labels are all {self.classifier.classes[0]}. To score how well faults are found, "
            "name other images of that class and some faulty ones as --data."
        )


def _has_only_good_images(data: Data) -> bool:
    """Whether a run's own training images give a ranking, without a stored classifier."""
    if data.is_published:
        return False
    try:
        train, _ = named_splits(data)
        return has_one_class(train, data) and bool(labelled_only(train, data, least=1))
    except InputError:
        return False

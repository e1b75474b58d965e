"""The fitted head that a run keeps in its folder, with its classes and its labels."""

import contextlib
import logging
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from guess_solo.classify.heads.anomalies import remember
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.trust import Examples, Trust
from guess_solo.classify.known import find_familiar
from guess_solo.classify.labels import Labels
from guess_solo.classify.patches import sampled_grids
from guess_solo.config.data import Data
from guess_solo.config.schema import FORMAT_VERSION
from guess_solo.config.section import Role
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.names import non_labels
from guess_solo.data.sources.trees import is_tree
from guess_solo.data.splits import check_read, describe_classes, labelled_only
from guess_solo.errors import InputError
from guess_solo.evaluation.protocols import Linear
from guess_solo.features.encoder import Encoder, Features
from guess_solo.features.store import Store
from guess_solo.messages import print_messages_unless_handled
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.folder import Run

log = logging.getLogger(__name__)

KEPT_CLASSIFIERS = 20


@dataclass(frozen=True)
class Classifier:
    classes: list[str]
    linear: Linear
    setting: str | None
    """The `Head.setting` that it was fitted under. With None, it is used under any."""
    blocks: list[str]
    """The encoder's fingerprints."""
    labels: Labels
    images: int
    warning: str = ""
    """A warning to give at each use, until it is fitted again."""
    is_multilabel: bool = False
    memory: Tensor | None = None
    """With labels of one class, the patches of its images. Other images are ranked by them."""
    trust: Trust | None = None
    """With several classes, how far to trust it. `ClassifierUpdater.current` fills it in."""

    @classmethod
    def of(cls, run: Run) -> Self | None:
        if not run.classifier_path.exists():
            return None
        stored = run.read_classifier()
        stored |= {
            "linear": Linear(*stored["linear"]),
            "labels": Labels.from_dict(stored["labels"]),
            "trust": stored.get("trust") and Trust.from_dict(stored["trust"]),
        }
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    def to_dict(self) -> dict[str, Any]:
        linear = [tensor.contiguous() for tensor in self.linear]
        converted: dict[str, Any] = {"linear": linear, "labels": self.labels.to_dict()}
        converted["trust"] = self.trust and self.trust.to_dict()
        return vars(self) | converted | {"format_version": FORMAT_VERSION}

    @property
    def head(self) -> Head:
        return Head(is_multilabel=self.is_multilabel, fitted=self.linear)

    def suits(self, encoder: Encoder, head: Head) -> bool:
        """Whether it, or its first blocks, were fitted as this head would be on this encoder."""
        blocks = encoder.fingerprints
        return self.setting in (head.setting, None) and self.blocks[: len(blocks)] == blocks

    def first(self, blocks: int) -> Self:
        linear = Linear(*(tensor[:blocks] for tensor in self.linear))
        trust = self.trust and self.trust.first(blocks)
        return replace(self, linear=linear, blocks=self.blocks[:blocks], trust=trust)

    def answers_as(self, other: Self) -> bool:
        tensors = (
            [*c.linear, torch.empty(0) if c.memory is None else c.memory] for c in (self, other)
        )
        pairs = zip(*tensors, strict=True)
        return self.classes == other.classes and all(
            a.shape == b.shape and torch.allclose(a, b, atol=1e-4) for a, b in pairs
        )


@dataclass(frozen=True)
class ClassifierUpdater:
    """Keeps a run's classifier true to its labels and its networks."""

    run: Run
    encoder: Encoder
    store: Store
    head: Head
    data: Data
    """The run's own images, and the way that it reads any."""
    seen: Collection[int] = ()
    """The checksums of the images whose labels have trained the networks."""

    def current(self, named: Data | None = None, may_save: bool = True) -> Classifier:
        """The classifier for the `named` labels, or else for the run's own as they now are."""
        written = self._written(is_needed=not named)
        stored = written and self._located(written)
        if named or not stored:
            new = self._fit(*self._read(named or self.data, stored))
        else:
            new = self._update(stored)
        if new.memory is None and not (new.trust and new.trust.familiar):
            new = self._with_familiar(new, stored)
        is_refitted = not written or new.linear is not written.linear
        if may_save and (is_refitted or (written and _notes(new) != _notes(written))):
            self._save(new, is_refitted)
        return new.first(len(self.encoder.networks))

    def stored(self, is_needed: bool = True) -> Classifier | None:
        """The stored classifier, with its labels' present places.

        A damaged one counts as none, unless it `is_needed`.
        """
        written = self._written(is_needed)
        return written and self._located(written)

    def _written(self, is_needed: bool) -> Classifier | None:
        try:
            return Classifier.of(self.run)
        except InputError:
            if is_needed:
                raise
            return None

    def _located(self, written: Classifier) -> Classifier:
        return replace(written, labels=written.labels.at(self.run.path, self.store))

    def _read(self, data: Data, stored: Classifier | None) -> tuple[Labels, ImageSet]:
        data = self.data.pointing_at(data)
        earlier = stored.labels if stored else Labels(data, self.run.path)
        return earlier.named(data, self.run.path, self.store)

    def _update(self, stored: Classifier) -> Classifier:
        old, suits = stored.labels, stored.suits(self.encoder, self.head)
        if not suits and self.data.given and old.data.dataset == "python":
            with contextlib.suppress(InputError):  # The copy has no features of a new block.
                labels, images = self._read(self.data, stored)
                if labels.entries == old.entries:
                    return self._fit(labels, images)
        if not old.entries:
            return self._update_without_copy(stored, suits)
        if suits and not old.is_followed:
            return stored

        labels, images = old.refreshed(self.data, self.run.path, self.store)
        if suits and not old.features.digests and _classes(labels) == _classes(old):
            # A migrated one has labels without features, and gets them if it can keep them.
            with contextlib.suppress(InputError):
                if os.access(self.run.path, os.W_OK):
                    labels = labels.with_features(self.encoder.embed(images.labelled()))
            return replace(stored, labels=labels)
        readable = labels.without_known_gaps(images.labelled(), old)
        features = self.encoder.embed(readable, labels.features) if len(readable) else None
        same = features and labels.with_features(features)
        if suits and same and (same.content(), same.checks()) == (old.content(), old.checks()):
            return replace(stored, labels=same)
        return self._fit(labels, images, features)

    def _update_without_copy(self, stored: Classifier, suits: bool) -> Classifier:
        """Update a classifier that holds no labels: a published set's, or a migrated one."""
        old, places = stored.labels, stored.labels.data.train_places
        if not suits:
            return self._fit(*self._read(old.data, stored))
        if not old.is_followed or not any(are_there := list(map(old.can_be_read, places))):
            return stored
        if all(are_there):
            labels, images = self._read(old.data, stored)
            classes = set(stored.classes) - non_labels(stored.classes)
            if len(images.classes) >= len(classes) or not any(map(is_tree, places)):
                return self._fit(labels, images)
        log.warning(
            "Some of the classifier's labels are gone, and it is too old to hold a copy. So it "
            "stays as it is. To fit it on those that are left, name them with --data."
        )
        return stored

    def _fit(
        self, labels: Labels, images: ImageSet, features: Features | None = None
    ) -> Classifier:
        listed = labelled_only(images, labels.data, least=1)
        features = features or self.encoder.embed(listed, labels.features)
        learnt = features.images.select(rows := labels.are_learnt(features.images))
        wanted = listed.select(labels.are_learnt(listed))
        check_read(wanted, learnt.class_counts(), labels.data.place)
        classes = Classes.of(listed.classes, labels.data.literal)
        names, targets, memory = classes.names, classes.targets(learnt.labels), None
        print_messages_unless_handled()
        log.info("Fitting the classifier on %s", describe_classes(classes.counts(learnt.labels)))
        if len(present := targets.any(dim=0).nonzero()[:, 0]) == 1:
            names, targets = [names[present[0]]], targets[:, present]
            memory = remember(sampled_grids(self.encoder, learnt)[1].middle)
        vectors = features.vectors if rows.all() else features.vectors[:, rows]
        head = replace(self.head, is_multilabel=classes.is_multilabel).fit(vectors, targets)
        assert head.fitted
        origin = self.head.setting, self.encoder.fingerprints, labels.with_features(features)
        trust = None if memory is not None else self._trust(features, classes, rows)
        return Classifier(
            names, head.fitted, *origin, len(learnt), "", head.is_multilabel, memory, trust
        )

    def _trust(self, features: Features, classes: Classes, is_learnt: np.ndarray) -> Trust:
        """Fit the `Trust`. If labels have trained the networks, only other images are scored."""
        images = features.images
        examples = Examples(features.vectors, images.labels, classes, images.are_checks())
        if not self.seen:
            return Trust.fit(self.head, examples.select(is_learnt))
        pairs = zip(map(images.source.checksum, images.rows.tolist()), is_learnt, strict=True)
        is_unseen = [not learnt if crc is None else crc not in self.seen for crc, learnt in pairs]
        return Trust.fit(self.head, replace(examples, is_unseen=np.array(is_unseen)))

    def _with_familiar(self, new: Classifier, earlier: Classifier | None) -> Classifier:
        shape = len(new.blocks), len(new.classes), new.is_multilabel
        trust = new.trust or Trust.without_labels(*shape)
        is_alike = earlier and earlier.blocks[0] == new.blocks[0]
        before = earlier.trust.familiar if earlier and earlier.trust and is_alike else None
        familiar = find_familiar(self.encoder, self.data, new.labels.features, before)
        return replace(new, trust=replace(trust, familiar=familiar))

    def _save(self, new: Classifier, is_refitted: bool) -> None:
        try:
            with FileLock(self.run.classifier_path.with_suffix(".lock")):
                self._set_aside(new)
                write_plain(new.to_dict(), self.run.classifier_path)
        except OSError as error:
            if is_refitted:
                log.warning("The classifier is used, but the run cannot keep it. %s", error)

    def _set_aside(self, new: Classifier) -> None:
        """Keep the stored classifier, if `new` answers otherwise."""
        folder, stamp = self.run.earlier_classifiers_path, time.strftime("%Y-%m-%d-%H%M%S")
        names = (folder / f"{stamp}-{number:02}.pt" for number in range(10**6))
        path = next(name for name in names if not name.exists())
        try:
            old = Classifier.of(self.run)
        except InputError:
            folder.mkdir(exist_ok=True)
            self.run.classifier_path.rename(path)
            return
        if not old or old.answers_as(new):
            return
        # Put back, it must not follow the labels that have replaced it.
        kept = replace(old, setting=None, labels=replace(old.labels, is_followed=False))
        write_plain(kept.to_dict(), path)
        log.info("The earlier classifier is kept as %s", path)
        if dropped := sorted(set(old.classes) - set(new.classes)):
            log.warning("The labels no longer have the class(es) %s.", ", ".join(dropped))
        for surplus in sorted(folder.glob("????-??-??-??????-*.pt"))[:-KEPT_CLASSIFIERS]:
            surplus.unlink()


def _notes(classifier: Classifier) -> tuple[Any, ...]:
    """What can change about a classifier's labels without a new fit."""
    labels = classifier.labels
    source = labels.data.values_of(Role.SOURCE), labels.home, labels.is_followed
    return *source, labels.entries, labels.tables, labels.features.digests


def _classes(labels: Labels) -> dict[str, str]:
    return {path: label.name for path, label in labels.entries.items()}

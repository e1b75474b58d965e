"""Fits a classifier on labels, and finds the one that a command is to use."""

import contextlib
import os
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.classifier import Classifier, store_classifier
from guess_solo.classify.clicks import (
    Taught,
    can_learn_from_points,
    classes_without_points,
    has_points,
    teach,
)
from guess_solo.classify.examples import examples_of
from guess_solo.classify.good_images import learn_good_images
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.ood import OODDetector
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.labels import Labels, paths_of, training_images
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.populations import audit_of_classifier
from guess_solo.config.data import Data, Reading
from guess_solo.config.overrides import key_of
from guess_solo.config.section import Role
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import check_read, describe_classes, labelled_only, naming_lost_classes
from guess_solo.errors import InputError, TooManySkipped
from guess_solo.features.encoder import Encoder, Features, SavedFeatures, undescribed
from guess_solo.features.neighbours import sample_of
from guess_solo.messages import command_line, log, print_messages_unless_handled

MANY_LABELS = 5000
KNOWN_IMAGES = 1000
"""The most of the run's own images that count as familiar, and again of the labelled ones."""


def fit(loaded: LoadedRun, data: Data) -> Classifier:
    """A classifier for the labels of `data`. Nothing is stored."""
    data = loaded.cfg.data.pointing_at(data)
    images = training_images(data)
    if data.is_published and data.val_fraction:
        images, _ = images.split(data.val_fraction)
    labelled = labelled_only(images, data, least=1)
    with naming_lost_classes(labelled, data):
        classifier = _fit(loaded, Labels.of(data, images), labelled)
    if stored := loaded.stored_classifier(is_needed=False):
        classifier.labels.check_no_namesakes(stored.labels)
    if classifier.trust:
        audit_of_classifier(loaded, classifier)  # It records what any new checks stand for.
    return classifier


def labels_last_fitted(loaded: LoadedRun) -> Data:
    """The tables and folders of the stored classifier, or else the run's training images."""
    stored = loaded.stored_classifier()
    if not stored:
        return loaded.cfg.data
    if stored.labels.data.dataset == "python":
        raise InputError("The classifier's labels came from Python. Give them to fit again.")
    said = Reading.keys_in(loaded.overrides)
    return Data.parse(stored.labels.data.values_of(Role.SOURCE) | said, "data")


def keep(loaded: LoadedRun, classifier: Classifier) -> None:
    """Store what a command has fitted along the way. A run that is read-only goes without."""
    if os.access(loaded.run.path, os.W_OK):
        store_classifier(loaded.run, classifier)
    else:
        log.warning(
            "%s is read-only, so the classifier serves this command alone.", loaded.run.path
        )


def classifier_in_use(loaded: LoadedRun) -> Classifier:
    """The stored classifier. Where none suits the networks, one is fitted and not stored."""
    stored, encoder = loaded.stored_classifier(), loaded.encoder
    if stored:
        tell_of_edits(loaded, stored.labels)
    key = (id(stored), *encoder.fingerprints)
    if key not in loaded.in_use:
        loaded.in_use.clear()
        loaded.in_use[key] = _usable(loaded, stored)
    classifier = loaded.in_use[key]
    if classifier.warning:
        log.warning("%s", classifier.warning)
    return classifier


def is_used_as_stored(loaded: LoadedRun, stored: Classifier) -> bool:
    """Whether it was fitted on these networks, and the command asks for no other kind."""
    is_asked = "evaluation.classifier" in map(key_of, loaded.overrides)
    return stored.suits(loaded.encoder) and not (is_asked and stored.setting != loaded.head.setting)


def tell_of_edits(loaded: LoadedRun, labels: Labels) -> None:
    if place := labels.edited_place():
        log.warning(
            "%s has changed since the classifier was fitted. To learn from it as it is now: %s",
            place,
            command_line("fit", loaded.run.path),
        )


def describe(classifier: Classifier) -> str:
    classes, images, place = classifier.classes, classifier.images, classifier.labels.data.place
    if classifier.memory is None:
        text = f"Classifier: {len(classes)} classes, fitted on {images} images of {place}"
        return f"{text}, with their points" if classifier.patch_head else text
    return (
        f"All {images} labels of {place} are {classes[0]}, so images are ranked by how unlike "
        "those they are."
    )


def _usable(loaded: LoadedRun, stored: Classifier | None) -> Classifier:
    if stored and is_used_as_stored(loaded, stored):
        has_detector = stored.memory is not None or (stored.trust and stored.trust.detector)
        classifier = stored if has_detector else _with_detector(loaded, stored)
        return classifier.first(len(loaded.encoder.networks))

    if not stored:
        reason, classifier = "The run has no classifier", fit(loaded, loaded.cfg.data)
    else:
        reason = "The run's classifier is of another kind, or of other networks"
        classifier = _fit_again(loaded, stored)
    command = command_line("fit", loaded.run.path)
    log.warning("%s, so one was fitted for now. To keep one: %s", reason, command)
    return classifier


def _fit_again(loaded: LoadedRun, stored: Classifier) -> Classifier:
    """Fit on a snapshot's labels. A network that it has no features of needs the same images."""
    labels = stored.labels
    if labels.data.is_published:
        return fit(loaded, labels.data)
    own = loaded.cfg.data
    if own.given and Labels.of(own, training_images(own)).rows == labels.rows:
        return fit(loaded, own)  # They are the images from Python that it has just trained on.
    if len(labels.table()) >= stored.images:
        with contextlib.suppress(TooManySkipped):
            return _fit(loaded, labels, ImageSet.for_run(labels.table(), loaded.cfg.data))
    raise InputError(
        "The run's classifier is of another kind or of other networks, and its labelled images are "
        f"gone. Fit a new one with: {command_line('fit', loaded.run.path, 'LABELS')}"
    )


def _fit(loaded: LoadedRun, labels: Labels, listed: ImageSet) -> Classifier:
    """Fit on the `listed` images, which are the labelled ones of `labels`."""
    held_out = {row.path for row in labels.rows if row.is_held_out}

    def are_learnt(images: ImageSet) -> np.ndarray:
        return np.array([path not in held_out for path in paths_of(images)])

    features = loaded.encoder.embed(listed, labels.features)
    is_learnt = are_learnt(features.images)
    learnt = features.images.select(is_learnt)
    check_read(listed.select(are_learnt(listed)), learnt.class_counts(), labels.data.place)

    classes = Classes.of(listed.classes, labels.data.literal)
    print_messages_unless_handled()
    log.info("Fitting the classifier on %s", describe_classes(classes.counts(learnt.labels)))
    names, targets = classes.names, classes.targets(learnt.labels)
    present = targets.any(dim=0).nonzero()[:, 0]
    labels, head = labels.with_features(loaded.encoder, features), loaded.head
    taught = _taught(loaded, features, is_learnt, classes) if len(present) > 1 else None
    if taught:
        features, head = taught.embed(features.images), taught.head_for(head)
        labels = labels.with_more_features(taught.saved, taught.encoder.saved(features, []))
    vectors = features.vectors if is_learnt.all() else features.vectors[:, is_learnt]
    memory = good_scores = trust = None
    if len(present) == 1:
        names, targets = [names[present[0]]], targets[:, present]
        memory, good_scores = learn_good_images(loaded.encoder.for_a_sample(), learnt, vectors[0])

    fitted = replace(head, is_multilabel=classes.is_multilabel).fit(vectors, targets).fitted
    assert fitted
    if memory is None:
        if len(learnt) > MANY_LABELS:
            log.info("Calibrating its confidence")
        trust = _trust(loaded, head, features, classes, is_learnt, labels.data.is_published)
    classifier = Classifier(
        classes=names,
        linear=fitted,
        setting=loaded.head.setting,
        blocks=loaded.encoder.fingerprints,
        labels=labels,
        images=len(learnt),
        is_multilabel=classes.is_multilabel,
        memory=memory,
        good_scores=good_scores,
        trust=trust,
        patch_head=taught.patch_head if taught else None,
    )
    return _with_detector(loaded, classifier) if memory is None else classifier


def _taught(
    loaded: LoadedRun, features: Features, is_learnt: np.ndarray, classes: Classes
) -> Taught | None:
    if not has_points(features.images):
        return None
    if not can_learn_from_points(loaded.encoder):
        log.warning("The points are not used. They need a run with descriptors, as adapt makes.")
        return None
    log.info("Learning from the points where to look closer")
    if without := classes_without_points(features.images):
        log.info("These have no point, and are taken to show no subject: %s", ", ".join(without))
    return teach(loaded.encoder, features.select(is_learnt), classes)


def _trust(
    loaded: LoadedRun,
    head: Head,
    features: Features,
    classes: Classes,
    is_learnt: np.ndarray,
    is_published: bool,
) -> Trust:
    """Calibrate. If labels have trained the networks, only other images are scored."""
    images = features.images
    examples = examples_of([features], classes, None if is_published else loaded.store)
    if not loaded.seen:
        return Trust.fit(head, examples.select(is_learnt))
    is_unseen = []
    for row, learnt in zip(images.rows.tolist(), is_learnt, strict=True):
        checksum = images.source.checksum(row)
        is_unseen.append(not learnt if checksum is None else checksum not in loaded.seen)
    return Trust.fit(head, replace(examples, is_unseen=np.array(is_unseen)))


def _with_detector(loaded: LoadedRun, classifier: Classifier) -> Classifier:
    """The classifier with a detector of unfamiliar images, fitted on the first block's features."""
    first = loaded.encoder.of(loaded.encoder.networks[:1]).for_a_sample()
    labels = classifier.labels
    known = _of_the_runs_images(first, loaded.cfg.data) or _known_before(loaded, classifier)
    if labels.table():
        known += _sample(first, ImageSet.for_run(labels.table(), loaded.cfg.data), labels.features)
    trust = classifier.trust or Trust.without_labels(
        len(classifier.blocks), len(classifier.classes), classifier.is_multilabel
    )
    detector = OODDetector.fit(torch.cat(known)) if known else None
    return replace(classifier, trust=replace(trust, detector=detector))


def _of_the_runs_images(encoder: Encoder, data: Data) -> list[Tensor]:
    if all(map(is_there, data.train_places)):  # Else a published set would be downloaded.
        with contextlib.suppress(InputError):
            return _sample(encoder, training_images(data))
    return []


def _known_before(loaded: LoadedRun, classifier: Classifier) -> list[Tensor]:
    """What the stored classifier knew, for a run whose own images are gone."""
    stored = loaded.stored_classifier(is_needed=False)
    if not stored or stored.blocks[0] != classifier.blocks[0] or not stored.trust:
        return []
    return [sample_of(stored.trust.detector.known, KNOWN_IMAGES)] if stored.trust.detector else []


def _sample(encoder: Encoder, images: ImageSet, saved: SavedFeatures | None = None) -> list[Tensor]:
    with contextlib.suppress(InputError):
        sample = replace(images, orbits=None).some_orbits(KNOWN_IMAGES)
        return [undescribed(encoder.embed(sample, saved).vectors[0], encoder.groups)]
    return []

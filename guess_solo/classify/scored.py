"""The answers behind a score, and those of a stored classifier for images that are new to it."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.examples import examples_of
from guess_solo.classify.heads.audit import AuditSample
from guess_solo.classify.heads.coverage import Answered, Audit, keys_of
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.head import ABSENT, Answers, Head
from guess_solo.classify.heads.verdict import Folds
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.populations import audit_of
from guess_solo.config.data import Data
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder, Features
from guess_solo.messages import log


class Scored(NamedTuple):
    examples: Examples
    images: list[ImageSet]
    """Those of the `examples`, in turn."""
    folds: Folds
    answers: Answers
    """For the images that the `folds` score."""
    encoder: Encoder
    heads: dict[int, Head]
    """Each fold's classifier, on the `encoder`'s features."""


def as_it_stands(
    loaded: LoadedRun, classifier: Classifier, parts: list[Features], data: Data
) -> Scored | None:
    """Score a classifier on the `parts` of `data`, but for what it has learnt from and its copies.

    None if that leaves no image.
    """
    learnt, encoder = _learnt(loaded, classifier), loaded.encoder_of(classifier)
    first, parts = sum(len(part.images) for part in learnt), [*learnt, *parts]
    sets = [part.images for part in parts]
    texts = np.concatenate([np.array(images.classes)[images.labels] for images in sets])
    names, labels = np.unique(texts, return_inverse=True)
    classes = Classes.of(names.tolist(), data.literal, classifier.classes)
    examples = examples_of(parts, classes, None if data.is_published else loaded.store, labels)

    if data.is_published:
        folds = Folds.held_out(labels, classes, np.arange(len(labels) - first))
    else:
        folds = examples.held_out(first, replace(loaded.head, groups=encoder.groups))
    is_learnt = np.isin(examples.keys, keys_of(digest for digest, _ in classifier.labels.content()))
    if copies := np.sum(folds.is_unscored & ~is_learnt):
        log.info("%d image(s) are copies of pictures that the classifier has learnt from.", copies)
    folds = replace(folds, is_unscored=folds.is_unscored | is_learnt)
    if not folds.scored.any():
        return None
    if folds.groups is not None:
        is_known = np.isin(examples.groups[folds.scored], examples.groups[:first])
        folds = replace(
            folds, is_by_group=bool((examples.groups != "").all() and not is_known.any())
        )

    logits = classifier.head.logits(examples.features[:, folds.scored])
    logits = F.pad(logits, (0, len(classes.names) - len(classifier.classes)), value=ABSENT)
    answers = Answers.of(logits, classifier.is_multilabel)
    return Scored(examples, sets, folds, answers, encoder, {0: classifier.head})


def audit_anew(loaded: LoadedRun, classifier: Classifier, scored: Scored, data: Data) -> Audit:
    """The audit by those checks alone that are among the `scored` images of `data`."""
    examples, is_new = scored.examples, scored.folds.scored
    sample = AuditSample.of(scored.folds.truth, scored.answers, scored.answers.belief)
    labelled = Answered(examples.keys[is_new], examples.is_check[is_new], sample)
    if classifier.trust and len(examples.classes.names) == len(classifier.classes):
        old = classifier.trust.answered
        labelled = labelled.joined(old._replace(is_check=np.zeros_like(old.is_check)))
    labelled = labelled.completed(examples.keys[~is_new], examples.targets[~is_new].numpy())
    return audit_of(loaded, labelled, data).without(examples.keys[examples.is_check & ~is_new])


def _learnt(loaded: LoadedRun, classifier: Classifier) -> list[Features]:
    """The features of the classifier's labels, if they can be had."""
    labels = classifier.labels
    if table := labels.table().for_training():
        with contextlib.suppress(InputError):
            images = ImageSet.for_run(table, loaded.cfg.data)
            return [loaded.encoder_of(classifier).for_a_sample().embed(images, labels.features)]
    return []

"""Classifies images, and says which of the answers to trust."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.heads.audit import AuditSample, score_for
from guess_solo.classify.heads.head import Answers
from guess_solo.classify.heads.ood import has_drifted
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.heads.wording import describe_error
from guess_solo.classify.results import Predictions, Read
from guess_solo.data.classes import Classes, classes_of, labels_for
from guess_solo.data.image_set import ImageSet
from guess_solo.errors import InputError, suggest
from guess_solo.features.encoder import Features, undescribed
from guess_solo.messages import log

MIN_SHARE = 1e-4
MIN_CALIBRATING = 10


@dataclass(frozen=True)
class Bounds:
    """The shares of mistakes that a user can bear."""

    max_error: float | None = None
    find: str | None = None
    max_missed: float = 0.05

    def __post_init__(self) -> None:
        for name, share in {"max_error": self.max_error, "max_missed": self.max_missed}.items():
            is_number = isinstance(share, int | float | np.floating)
            if share is not None and not (is_number and MIN_SHARE <= share < 1):
                raise InputError(
                    f"{name.replace('_', '-')} must be a share from {MIN_SHARE} to below 1, such "
                    f"as 0.05 for 5%. It is {share!r}."
                )

    def columns(self, classes: Sequence[str]) -> list[int]:
        """The indices of the classes that `find` names."""
        if self.find is None:
            return []
        names = [str(self.find)] if str(self.find) in classes else classes_of(str(self.find))
        for name in names or [self.find]:
            if name not in classes:
                raise InputError(f"There is no class {name!r} to find.{suggest(name, classes)}")
        return sorted(set(map(classes.index, names)))


class Known(NamedTuple):
    """What the classifier's labels say of N images."""

    truth: np.ndarray
    """N x classes. An image without a label has no class."""
    checks: int
    """How many of the checks are among the images."""

    @classmethod
    def of(cls, classifier: Classifier, digests: list[bytes]) -> Self:
        labels, width = classifier.labels, len(classifier.classes)
        names = dict(labels.content().keys())  # By digest.
        rows = [row for row, digest in enumerate(digests) if digest in names]
        given = [names[digests[row]] for row in rows]
        truth = np.zeros((len(digests), width), bool)
        truth[rows] = Classes.of(given, labels.data.literal, classifier.classes).members[:, :width]
        return cls(truth, len(labels.checks().intersection(digests)))

    @property
    def is_labelled(self) -> np.ndarray:
        return np.any(self.truth, axis=1)


def predictions_of(
    classifier: Classifier,
    parts: Iterable[Features],
    groups: Sequence[int],
    bounds: Bounds,
    images: ImageSet,
) -> Predictions:
    """Classify `images`, whose features come in `parts`. `groups` are the encoder's."""
    trust = classifier.trust
    assert trust
    answered, confidence, strangeness, rows, digests = [], [], [], [], list[bytes]()
    for part in parts:
        answers = classifier.head.answers(part.vectors)
        own_confidence, own_strangeness = trust.judge(answers, undescribed(part.vectors[0], groups))
        answered.append(answers)
        confidence.append(own_confidence)
        strangeness.append(own_strangeness)
        rows.append(part.images.rows)
        digests += part.digests

    answers, known = Answers.joined(answered), Known.of(classifier, digests)
    read = Read.of(images, np.concatenate(rows))
    result = Predictions.of(
        read, classifier.classes, answers, torch.cat(confidence), torch.cat(strangeness)
    )
    labels = labels_for(torch.from_numpy(known.truth), classifier.classes)
    result = _with_warnings(replace(result, labels=labels), trust)

    chosen, checks = answers.chosen.numpy(), trust.checks
    is_new = ~known.is_labelled & ~result.unfamiliar
    if result.has_drifted or not checks.matches_distribution(
        chosen[is_new], result.confidence[is_new]
    ):
        checks = checks.select(slice(0))
    result = _with_counts(result, checks, chosen, known)
    if bounds.max_error is not None:
        result = _with_accepted(result, checks, bounds.max_error, chosen, known)
    if columns := bounds.columns(classifier.classes):
        is_of_them = known.truth[:, columns].any(axis=1)
        result = _with_flagged(result, checks, bounds, result.unfamiliar | is_of_them)
    return result


def _with_warnings(result: Predictions, trust: Trust) -> Predictions:
    """Add the notes on unfamiliar images and calibration, and warn of drift."""
    count, is_drifted = result.unfamiliar.sum(), has_drifted(result.unfamiliar, trust.detector)
    notes = [f"{count:,} of the {len(result.paths):,} image(s) are unfamiliar."]
    if not trust.detector:
        notes = ["The run's own images are gone, so it cannot tell which of these are unfamiliar."]
    if len(trust.calibrating.truth) < MIN_CALIBRATING:
        notes.append(
            "The confidence is a rough guess. To calibrate it, fit on a few labels a class."
        )
    if is_drifted:
        log.warning(
            "These images have drifted: %.0f%% are unlike any that the run knows, so do not rely "
            "on its answers. Adapt a run to them, and label some.",
            100 * result.unfamiliar.mean(),
        )
    return replace(result, has_drifted=is_drifted, checks=len(trust.checks), notes=notes)


def _with_counts(
    result: Predictions, checks: AuditSample, chosen: np.ndarray, known: Known
) -> Predictions:
    """Add the counts and the error rate, by the `checks` that stand for these images."""
    totals = zip(result.classes.tolist(), chosen.sum(axis=0).tolist(), strict=True)
    counts = {name: {"answers": total} for name, total in totals}
    labels = int(known.is_labelled.sum())
    error = checks.error_rate(labels - known.checks, len(chosen) - labels)
    if not error:
        unlike = "These images differ from those that the checks were drawn from"
        note = (
            f"{unlike if result.checks else 'No label is marked as random'}, so the error rate is "
            "unknown, and the counts of the answers can be far from the true ones. To get both, "
            "label the checks that guess-solo review draws from these images."
        )
        return replace(result, counts=counts, notes=[*result.notes, note])

    corrected = checks.counts(chosen[~known.is_labelled])
    for row, count, labelled in zip(counts.values(), corrected, known.truth.sum(0), strict=True):
        for key, value in count._asdict().items():  # Labelled images count as they are labelled.
            row[key] = int(value + labelled)
    note = describe_error(error, len(checks))
    if 2 * known.checks < len(checks):
        note += " They are of other images, so no bound holds unless these are of the same source."
    return replace(result, counts=counts, error_rate=error, notes=[*result.notes, note])


def _with_accepted(
    result: Predictions, checks: AuditSample, max_error: float, chosen: np.ndarray, known: Known
) -> Predictions:
    """Add `accepted`. The bound is for unlabelled images, as a labelled one's class is known."""
    cut = checks.cut_for_errors(max_error)
    is_right = (known.truth == chosen).all(axis=1) & (not cut.missing)
    accepted = np.where(known.is_labelled, is_right, result.confidence >= cut.threshold)
    accepted &= ~result.unfamiliar
    if cut.missing:
        note = (
            f"No answer is accepted. To show that at most {_percent(max_error)} are wrong, it "
            f"needs at least {cut.missing:,} more checks: guess-solo review RUN IMAGES --checks "
            f"{cut.missing} --out DIR."
        )
    else:
        note = (
            f"{accepted.sum():,} answers ({accepted.mean():.0%}) are accepted. At 95% confidence, "
            f"at most {_percent(max_error)} of those are wrong."
        )
    notes = [*result.notes, note]
    return replace(result, accepted=accepted, missing_checks=cut.missing, notes=notes)


def _with_flagged(
    result: Predictions, checks: AuditSample, bounds: Bounds, must_be_seen: np.ndarray
) -> Predictions:
    """Add `flagged`, which always includes the images that `must_be_seen`."""
    columns = bounds.columns(result.classes.tolist())
    cut = checks.cut_for_misses(columns, bounds.max_missed)
    flagged = must_be_seen | (score_for(result.probabilities, columns) >= cut.threshold)
    goal = f"{_percent(1 - bounds.max_missed)} of those of {bounds.find}"
    if cut.missing:
        note = (
            f"All images are flagged. To show that fewer hold {goal}, it needs at least "
            f"{cut.missing:,} more checks that turn out to be of {bounds.find}."
        )
    else:
        note = (
            f"{flagged.sum():,} images ({flagged.mean():.0%}) are flagged. At 95% confidence, they "
            f"hold at least {goal}."
        )
    return replace(result, flagged=flagged, notes=[*result.notes, note])


def _percent(share: float) -> str:
    return f"{100 * share:g}%"

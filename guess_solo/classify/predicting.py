"""Classifies images, and says which of the answers to trust."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.clicks import points_at
from guess_solo.classify.close_ups import heat_in
from guess_solo.classify.good_images import describe_cut, strangeness_cut, verdicts
from guess_solo.classify.heads.audit import score_for
from guess_solo.classify.heads.coverage import Audit, Coverage, keys_of
from guess_solo.classify.heads.head import Answers
from guess_solo.classify.heads.ood import has_drifted, may_have_drifted
from guess_solo.classify.heads.patch_head import peaks
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.heads.wording import USUAL_MAX_ERROR, describe_coverage, percent
from guess_solo.classify.results import Predictions, Read
from guess_solo.data.boxes import Point
from guess_solo.data.classes import classes_of, labels_for
from guess_solo.data.image_set import ImageSet
from guess_solo.errors import InputError, suggest
from guess_solo.features.encoder import Encoder, Features, undescribed
from guess_solo.messages import log

MIN_SHARE = 1e-4
MIN_CALIBRATING = 10


@dataclass(frozen=True)
class Bounds:
    """The shares of mistakes that a user can bear."""

    max_error: float | None = None
    find: str | None = None
    max_missed: float = 0.05
    false_alarms: float | None = None
    same_source: bool = False
    """Whether images that no check was drawn from are said to be like those that checks were."""

    def __post_init__(self) -> None:
        for name in ("max_error", "max_missed", "false_alarms"):
            share = getattr(self, name)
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


def predictions_of(
    classifier: Classifier,
    audit: Audit,
    parts: Iterable[Features],
    encoder: Encoder,
    bounds: Bounds,
    images: ImageSet,
) -> Predictions:
    """Classify `images`, whose features come from `encoder` in `parts`."""
    trust = classifier.trust
    assert trust
    answered, confidence, strangeness, rows, digests = [], [], [], [], list[bytes]()
    points: list[Point | None] = []
    for part in parts:
        answers = classifier.head.answers(part.vectors)
        own = undescribed(part.vectors[0], encoder.groups)
        own_confidence, own_strangeness = trust.judge(answers, own)
        answered.append(answers)
        confidence.append(own_confidence)
        strangeness.append(own_strangeness)
        rows.append(part.images.rows)
        digests += part.digests
        if classifier.patch_head:
            points += points_at(encoder, part.images, peaks(heat_in(part, encoder)))

    answers, read = Answers.joined(answered), Read.of(images, np.concatenate(rows))
    result = Predictions.of(
        read, classifier.classes, answers, torch.cat(confidence), torch.cat(strangeness)
    )
    if classifier.patch_head:
        result = replace(result, predicted_point=np.array([str(point or "") for point in points]))
    groups = np.array([row.group for row in read.table.rows])
    claims = _Claims(result, answers.chosen.numpy(), keys_of(digests), groups, trust, audit, bounds)
    return claims.added()


def decided(result: Predictions, classifier: Classifier, false_alarms: float) -> Predictions:
    """A ranking with a `vote` for each image."""
    is_above = result.strangeness > strangeness_cut(classifier, false_alarms)
    good, anomaly = verdicts(classifier)
    count = f"{is_above.sum():,} of the {len(is_above):,} image(s) have the vote {anomaly}."
    notes = [count, describe_cut(classifier, false_alarms)]
    return replace(result, vote=np.where(is_above, anomaly, good), notes=notes)


@dataclass
class _Claims:
    """What can truly be said of the answers in a `result`. The arrays have a row for each image."""

    result: Predictions
    chosen: np.ndarray
    keys: np.ndarray
    groups: np.ndarray
    trust: Trust
    audit: Audit
    bounds: Bounds

    def added(self) -> Predictions:
        """The result with its labels, counts, error rate, bounds and notes."""
        result, coverage = self.result, self.coverage
        result = replace(
            result,
            labels=labels_for(torch.from_numpy(self.truth), result.classes.tolist()),
            has_drifted=has_drifted(result.unfamiliar, self.trust.detector),
            checks=len(self.audit.checks),
            error_rate=coverage.error,
            counts=self._counts(),
            groups={name: self._of_group(rows) for name, rows in self.members.items() if name},
            notes=self._notes(),
        )
        if self.bounds.max_error is not None:
            result = self._with_accepted(result, self.bounds.max_error)
        if columns := self.bounds.columns(result.classes.tolist()):
            result = self._with_flagged(result, columns)
        return result

    @cached_property
    def truth(self) -> np.ndarray:
        return self.audit.truth_of(self.keys)

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """The rows of each group."""
        names, sizes = np.unique(self.groups, return_counts=True)
        rows = np.split(self.groups.argsort(kind="stable"), sizes.cumsum()[:-1])
        return dict(zip(names.tolist(), rows, strict=True))

    @cached_property
    def coverage(self) -> Coverage:
        coverage = self.audit.coverage(self.keys)
        if not (self.bounds.same_source and len(self.audit.checks) and self.audit.has_one_source):
            return coverage
        is_assumed = np.zeros(len(self.keys), bool)
        is_assumed[coverage.uncovered] = True
        is_assumed &= ~self.audit.are_leftovers(self.keys)
        for rows in self.members.values():
            if self._shows_drift(rows[is_assumed[rows]]):
                is_assumed[rows] = False
        rows = np.flatnonzero(is_assumed)
        if not len(rows) or self._shows_drift(rows):
            return coverage
        return coverage.assuming(rows, self.audit.checks)

    def _shows_drift(self, rows: np.ndarray) -> bool:
        """Whether these images look new, have other classes than the checks, or are harder."""
        is_unfamiliar = self.result.unfamiliar[rows]
        if may_have_drifted(is_unfamiliar):
            return True
        rows = rows[~is_unfamiliar]
        checks = self.audit.checks
        return not checks.matches_distribution(self.chosen[rows], self.result.confidence[rows])

    def _of_group(self, rows: np.ndarray) -> dict[str, Any]:
        """A group's error rate rests on its own checks, since it may be the hard one."""
        coverage, is_unfamiliar = self.audit.coverage(self.keys[rows]), self.result.unfamiliar[rows]
        assumed = np.flatnonzero(self._is_assumed[rows])
        if len(assumed := np.intersect1d(assumed, coverage.uncovered)):
            coverage = coverage.assuming(assumed, self.audit.checks)
        return {
            "images": len(rows),
            "unfamiliar": int(is_unfamiliar.sum()),
            "has_drifted": has_drifted(is_unfamiliar, self.trust.detector),
            "checks": coverage.checks,
            "error_rate": coverage.error,
        }

    @cached_property
    def _is_assumed(self) -> np.ndarray:
        is_assumed = np.zeros(len(self.keys), bool)
        for part in self.coverage.parts:
            is_assumed[part.rows] = part.is_assumed
        return is_assumed

    def _counts(self) -> dict[str, dict[str, int]]:
        counts = {}
        for column, name in enumerate(self.result.classes.tolist()):
            counts[name] = {"answers": int(self.chosen[:, column].sum())}
            if self.coverage.error:  # Labelled images count as they are labelled.
                count, labelled = (
                    self.coverage.count(column, self.chosen),
                    self.truth[:, column].sum(),
                )
                counts[name] |= {key: int(n + labelled) for key, n in count._asdict().items()}
        return counts

    def _notes(self) -> list[str]:
        result, trust, coverage = self.result, self.trust, self.coverage
        notes = [
            f"{result.unfamiliar.sum():,} of the {len(result.paths):,} image(s) are unfamiliar."
        ]
        if not trust.detector:
            notes = [
                "The run's own images are gone, so it cannot tell which of these are unfamiliar."
            ]
        if len(trust.calibrating.truth) < MIN_CALIBRATING:
            notes.append(
                "The confidence is a rough guess. To calibrate it, fit on a few labels a class."
            )
        is_unfamiliar = result.unfamiliar[coverage.uncovered]
        if has_drifted(is_unfamiliar, trust.detector):
            log.warning(
                "These images have drifted: %.0f%% of the %d without a label or a check are unlike "
                "any that the run knows, so do not rely on their answers. To take them on and keep "
                "your labels: guess-solo label RUN IMAGES",
                *(100 * is_unfamiliar.mean(), len(is_unfamiliar)),
            )

        notes += describe_coverage(coverage, self.bounds.max_error)
        if count := self._is_assumed.sum():
            notes.append(
                f"For {count:,} of them, that rests on your word that the source is the same."
            )
        if len(coverage.uncovered):
            if self.bounds.same_source and len(self.audit.checks):
                notes.append(f"--same-source does not hold for them: {self._why_not_same()}")
            count = coverage.checks_to_cover(self.bounds.max_error or USUAL_MAX_ERROR)
            if count < len(coverage.uncovered):
                notes.append(
                    f"To draw checks, run guess-solo label RUN IMAGES, or {_review(count)}"
                )
        return notes

    def _why_not_same(self) -> str:
        if not self.audit.has_one_source:
            return "the checks are of several batches, whose error rates differ or are not known."
        if self.audit.are_leftovers(self.keys[self.coverage.uncovered]).all():
            return "they are what was left after many other images were labelled."
        return "they look new, have another mix of classes, or get less confident answers."

    def _with_accepted(self, result: Predictions, max_error: float) -> Predictions:
        """Add `accepted`. The bound is for unlabelled images, as the others' classes are known."""
        accepted, missing = self.coverage.accepted(max_error, result.confidence)
        if accepted.any() or not missing:
            accepted |= (self.truth == self.chosen).all(axis=1)
        accepted &= ~result.unfamiliar
        is_unlabelled, note = ~self.truth.any(axis=1), "No answer is accepted."
        if accepted.any():
            when = "In the long run, and at" if self._is_assumed.any() else "At"
            note = (
                f"{accepted[is_unlabelled].sum():,} of the {is_unlabelled.sum():,} answers for "
                f"unlabelled images are accepted. {when} 95% confidence, at most "
                f"{percent(max_error)} of those are wrong."
            )
        unbounded = np.sum(is_unlabelled & ~accepted)
        if missing and accepted.any():
            note += " Some images have no such bound yet."
        if missing and missing >= unbounded and not self._is_assumed.any():
            note += f" No checks could show it for the {unbounded:,} that are left, so label those."
        elif missing:
            note += (
                f" To show that at most {percent(max_error)} are wrong, it needs at least "
                f"{missing:,} more checks: {_review(missing)}"
            )
        return replace(
            result, accepted=accepted, missing_checks=missing, notes=[*result.notes, note]
        )

    def _with_flagged(self, result: Predictions, columns: list[int]) -> Predictions:
        """Add `find_score` and `flagged`, which has all that are unfamiliar or labelled so."""
        find, max_missed = self.bounds.find, self.bounds.max_missed
        scores = score_for(result.probabilities, columns)
        flagged, missing = self.coverage.flagged(columns, max_missed, self.chosen, scores)
        is_labelled, is_member = self.truth.any(axis=1), self.truth[:, columns].any(axis=1)
        goal = f"{percent(1 - max_missed)} of those of {find}"
        if flagged[~is_labelled].all() and not is_labelled.all():
            need = f"at least {missing:,} more checks" if missing else "checks of these images"
            note = (
                f"All images are flagged, and find_score ranks them. To show that fewer "
                f"hold {goal}, it needs {need} that turn out to be of {find}."
            )
            flagged[:] = True
        else:
            flagged |= result.unfamiliar | is_member
            note = (
                f"{flagged.sum():,} images ({flagged.mean():.0%}) are flagged. At 95% confidence, "
                f"they hold at least {goal}."
            )
        scores = np.where(is_labelled, is_member, scores.clip(max=1))
        return replace(result, flagged=flagged, find_score=scores, notes=[*result.notes, note])


def _review(checks: int) -> str:
    return f"guess-solo review RUN IMAGES --checks {checks} --out DIR"

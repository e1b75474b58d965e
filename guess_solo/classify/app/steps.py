"""What the user should do next, down to stopping.

They name groups, teach the classifier, answer checks, and then judge its least sure answers until
the checks show that the others hold no more mistakes than they can bear.
"""

from collections.abc import Collection as Container
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from guess_solo.classify.app.learner import Fit, Learner
from guess_solo.classify.heads.audit import AuditSample, Stratum
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.heads.wording import percent
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.populations import audit_of

TAUGHT_A_CLASS, TAUGHT_SHARE = 30, 0.2
"""Teaching ends at this many labels a class, or at this share of the images."""
JUDGED_A_CHECK = 1.2
"""Once no more images than this are left to judge for each check, judging is quicker."""
FEW_LEFT = 4
"""Checks cannot shorten the work on fewer images than this, divided by the error to be borne."""


class NextStep(NamedTuple):
    kind: Literal["name", "teach", "check", "judge", "skipped", "stop"]
    sentence: str
    images: tuple[int, ...] = ()
    """Those that are left to judge, the least sure first."""


def next_step(
    loaded: LoadedRun,
    learner: Learner,
    fit: Fit,
    max_error: float,
    skipped: Container[int],
    is_asked: np.ndarray,
) -> NextStep:
    """The step towards at most `max_error` wrong among all images, where labels count as right.

    An image that `is_asked` for is among those that the command names. Others only have labels.
    """
    is_open = fit.is_open.numpy()
    total = int(np.sum(is_open | (is_asked & (fit.labels.numpy() >= 0))))
    is_skipped = is_open & np.isin(np.arange(len(is_open)), list(skipped))
    if learner.drawing and not is_open.any():
        return NextStep("stop", "You can stop: every image has its label.")
    if not fit.head:
        return NextStep("name", "Name at least two classes, so that the classifier can begin.")
    if not learner.drawing:
        if len(fit.labelled) < TAUGHT_A_CLASS * len(fit.classes.names):
            return NextStep("teach", "Teach the classifier, while the other images are read.")
        return NextStep("teach", "Come back when all images are read, or go on teaching till then.")
    enough = min(TAUGHT_A_CLASS * len(fit.classes.names), round(TAUGHT_SHARE * total))
    if len(fit.labelled) < enough and (is_open & ~is_skipped).any():
        more = enough - len(fit.labelled)
        return NextStep("teach", f"Teach the classifier with about {more:,} more label(s).")

    doubtful, checks = _to_judge(loaded, learner, fit, max_error * total, is_skipped)
    if not doubtful:
        claim = f"at 95% confidence, at most {percent(max_error)} of the {total:,} images are wrong"
        return NextStep("stop", f"You can stop: {claim}, if your labels are right.")
    can_draw = not is_skipped[fit.draw.order.numpy()].all() and not loaded.has_seen_labels
    if can_draw and len(doubtful) > max(JUDGED_A_CHECK * checks, FEW_LEFT / max_error):
        return NextStep("check", "Answer random checks, which show how many answers are wrong.")
    if images := tuple(image for image in doubtful if not is_skipped[image]):
        return NextStep("judge", f"Judge the {len(images):,} least sure image(s) yourself.", images)
    sentence = f"Label or exclude the {len(doubtful):,} image(s) that you skipped."
    return NextStep("skipped", sentence, tuple(doubtful))


def _to_judge(
    loaded: LoadedRun, learner: Learner, fit: Fit, mistakes: float, is_skipped: np.ndarray
) -> tuple[list[int], int]:
    """The images that need a label for at most so many `mistakes` to be left, and the checks."""
    assert learner.drawing
    collection, examples = learner.collection, learner.examples(fit)
    if loaded.has_seen_labels:
        examples = replace(examples, is_unseen=np.zeros(len(examples), bool))
    trust = Trust.of_checks(learner.head, examples)
    labelled = trust.answered_among(examples)
    images = np.flatnonzero(fit.is_open | (fit.labels >= 0))
    coverage = audit_of(loaded, labelled, collection.table).coverage(collection.keys[images])
    confidence = trust.calibration(learner.all_answers(fit, examples)).numpy()
    allowed = mistakes / max(1, coverage.covered + len(coverage.uncovered))

    def least_sure(own: np.ndarray, count: int) -> list[int]:
        return own[confidence[own].argsort(kind="stable")[:count]].tolist()

    uncovered = images[coverage.uncovered]
    doubtful = least_sure(uncovered, max(0, len(uncovered) - int(allowed * len(uncovered))))
    for rows, stratum, _ in coverage.parts:
        own = images[rows]
        passed_over = [image for image in own[is_skipped[own]] if image in learner.drawing.drawn]
        stratum = _with_mistakes(stratum, confidence[passed_over])
        doubtful += least_sure(own, stratum.to_judge(allowed * len(own), confidence[own]))
    return doubtful, coverage.checks


def _with_mistakes(stratum: Stratum, confidence: np.ndarray) -> Stratum:
    """A skipped check counts as a mistake, since it is the hard ones that are skipped."""
    none = np.zeros((len(confidence), stratum.checks.truth.shape[1]), bool)
    return replace(stratum, checks=stratum.checks + AuditSample(none, ~none, none, confidence))

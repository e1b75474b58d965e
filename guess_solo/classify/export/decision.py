"""The cut that an ONNX file decides by, and the model card that says what it rests on."""

from pathlib import Path
from typing import NamedTuple

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.good_images import describe_cut, strangeness_cut, verdicts
from guess_solo.classify.heads.audit import Stratum, error_rate
from guess_solo.classify.heads.coverage import COMPARABLE_CHECKS, Audit
from guess_solo.classify.heads.wording import percent
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.populations import audit_of_classifier
from guess_solo.classify.predicting import Bounds
from guess_solo.errors import InputError
from guess_solo.models.quantised import OLDEST_RUNTIME
from guess_solo.runs.licences import licences_of

ASSUMPTION = (
    "**These figures assume that your images come from the same source as {}:** the same sites, "
    "cameras and mix of classes. The file sees one image at a time and cannot test that. For a new "
    "site or batch, label its checks and export again."
)


class Decision(NamedTuple):
    cut: float
    """The least confidence that is accepted, or the greatest strangeness that is good."""
    figures: list[str]
    """What is known of it, in paragraphs of Markdown."""


def decision_for(loaded: LoadedRun, classifier: Classifier, bounds: Bounds) -> Decision | None:
    if bounds.max_error and classifier.memory is not None:
        raise InputError("Labels of one class give nothing to accept. Use --false-alarms.")
    if bounds.false_alarms:
        cut = strangeness_cut(classifier, bounds.false_alarms)
        good, anomaly = verdicts(classifier)
        meaning = f"An image above the cut is `{anomaly}`, and any other `{good}`."
        figures = describe_cut(classifier, bounds.false_alarms)
        return Decision(cut, [f"{meaning} {figures}", ASSUMPTION.format("the good images")])
    if bounds.max_error:
        return _acceptance(audit_of_classifier(loaded, classifier), bounds.max_error)
    return None


def _acceptance(audit: Audit, max_error: float) -> Decision:
    checks, source = audit.checks, Stratum.of_source(audit.checks)
    cut = source.cut_for_errors(max_error)
    if cut.missing:
        raise InputError(
            f"To show that at most {percent(max_error)} of the accepted answers are wrong, it "
            f"needs at least {cut.missing:,} more checks: guess-solo review RUN IMAGES --checks "
            f"{cut.missing} --out DIR"
        )
    if not audit.has_one_source:
        raise InputError(
            "The checks are of several batches, whose error rates differ or cannot be compared "
            f"yet. So no one bound holds for later images. Each batch needs {COMPARABLE_CHECKS} "
            "checks or all its labels. Label more of the newest, or export without --max-error."
        )
    error, is_accepted = error_rate([source]), checks.confidence >= cut.threshold
    figures = [
        f"`accepted` is true for a familiar image with a `confidence` of {cut.threshold:.4f} or "
        f"more. In the long run, and at 95% confidence, at most {percent(max_error)} of those "
        "answers are wrong. Have a person look at the others.",
        f"That rests on {len(checks):,} checks: labelled images that were drawn at random, each "
        f"answered by a classifier that had not seen it. {is_accepted.mean():.0%} of them were "
        f"accepted, with {checks.is_wrong[is_accepted].sum()} mistake(s). Of all answers, "
        f"{error.value:.1f}% are wrong (95% interval: {error.low:.1f} to {error.high:.1f}).",
        ASSUMPTION.format("the checks"),
    ]
    return Decision(cut.threshold, figures)


def card_path(out: Path) -> Path:
    return Path(f"{out}.md")


def card_for(loaded: LoadedRun, classifier: Classifier, decision: Decision, out: Path) -> str:
    licences = [f"{name}: {licence}" for name, licence in licences_of(loaded.cfg).items()]
    paragraphs = [
        f"# {out.name}",
        f"A classifier on {loaded.cfg.backbone.name}, fitted on {classifier.images:,} labelled "
        f"images of {len(classifier.classes)} class(es). The file's metadata names them.",
        f"It needs ONNX Runtime {OLDEST_RUNTIME} or later.",
        *decision.figures,
        *([f"Licences of the pretrained weights: {', '.join(licences)}."] if licences else []),
    ]
    return "\n\n".join(paragraphs) + "\n"

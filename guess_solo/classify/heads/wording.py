"""A verdict as sentences and rows, for the terminal and the report."""

from typing import Any

from guess_solo.classify.heads.intervals import Estimate
from guess_solo.classify.heads.verdict import BALANCED, LEVEL, NOT_TRAINED, PRECISION, TOO_FEW, TOP1

CLASS_HEADER = ["class", "images", "recall", "precision", "most often taken for"]
FAULT_HEADER = ["class", "images", "AUROC"]
MEASURES = {TOP1: TOP1, BALANCED: BALANCED, PRECISION: "all labels right"}
"""For each score that can lead, the name of the one that has an interval."""
SENTENCES = {
    "better": "The run is better than its starting weights.",
    "worse": "The run is worse than its starting weights.",
    "level": f"The run is within {LEVEL} points of its starting weights.",
    TOO_FEW: "There are too few labels to tell whether the run beats its starting weights.",
    "no starting weights": "The starting weights are gone, so nothing is compared.",
    NOT_TRAINED: "The run is a pretrained network as it is, so nothing is compared.",
}


def describe_scoring(verdict: dict[str, Any]) -> str:
    how = {"held out": "held-out images", "cross-validation": "images by cross-validation"}
    text = f"{MEASURES[verdict['leads']].capitalize()} in percent, with 95% intervals, "
    text += f"on {verdict['images']} {how[verdict['scoring']]}."
    if verdict["leads"] == BALANCED:
        text += " The classes are unequal, so this is the mean of their recalls."
    if verdict["series"] < verdict["images"]:
        text += f" Very similar images stay together, in {verdict['series']} series."
    unscored = sum(not scores["images"] for scores in verdict["classes"].values())
    if unscored:
        text += f" {unscored} class(es) have no image to score."
    return text


def headline(report: dict[str, Any]) -> str:
    """How often `predict` is right, from an evaluation's report."""
    scores = report.get("classifier") or report["verdict"]
    is_stored = "classifier" in report or report["same_labels"]
    which = "the classifier that predict " + ("uses" if is_stored else "would fit on these labels")
    if not scores["run"]:
        return f"There are too few labels to score {which}."
    if "classifier" in report:
        how = f"on the {scores['images']} images here that are not among its labels"
    elif scores["scoring"] == "held out":
        how = f"on {scores['images']} held-out images"
    else:
        how = f"by cross-validation on {scores['images']} images"
    form = "{value:.1f}% ({low:.1f} to {high:.1f})"
    text = f"{scores['leads'].capitalize()} of {which}"
    plain = form.format(**scores["run"])
    if scores["leads"] == PRECISION:
        precision = scores["mean_average_precision"]["run"]
        return f"{text}: {precision:.1f}%, {how}. All of an image's labels are right in {plain}."
    if scores["leads"] == BALANCED:
        balanced = form.format(**scores["balanced"]["run"])
        return (
            f"{text}: {balanced}, {how}. That is the mean of the classes' recalls. Top-1: {plain}."
        )
    return f"{text}: {plain}, {how}."


def score_header(verdict: dict[str, Any]) -> list[str]:
    return ["", MEASURES[verdict["leads"]], "interval"]


def score_rows(verdict: dict[str, Any]) -> list[list[str]]:
    """A row for each score that the verdict has: its name, its value and its interval."""
    names = {"start": "starting weights", "run": "this run", "difference": "difference"}
    scores = verdict["balanced"] if verdict["leads"] == BALANCED else verdict
    rows = []
    for key, name in names.items():
        score = scores[key]
        if score:
            form = "+.1f" if key == "difference" else ".1f"
            interval = f"{score['low']:{form}} to {score['high']:{form}}"
            rows.append([name, f"{score['value']:{form}}", interval])
    return rows


def class_rows(verdict: dict[str, Any]) -> list[list[str]]:
    """Each scored class's name, images, recall, precision and usual mistake, the worst first."""
    scored = {name: scores for name, scores in verdict["classes"].items() if scores["images"]}
    rows = []
    for name, scores in sorted(scored.items(), key=lambda pair: pair[1]["recall"]):
        recall = f"{scores['recall']:.1f}"
        precision = "" if scores["precision"] is None else f"{scores['precision']:.1f}"
        mistakes = [f"{other} ({n})" for other, n in scores["confusion"].items() if other != name]
        commonest = mistakes[0] if mistakes else ""
        rows.append([name, str(scores["images"]), recall, precision, commonest])
    return rows


def describe_ranking(scores: dict[str, Any]) -> str:
    """A sentence on the `strangeness` of an evaluation's report."""
    return (
        f"AUROC of strangeness: {scores['auroc']:.1f}%, on {scores['images']} faulty images and "
        f"{scores['good_images']} of the class {scores['good']}. That is the chance that a faulty "
        "image is ranked before a good one."
    )


def fault_rows(scores: dict[str, Any]) -> list[list[str]]:
    classes = sorted(scores["classes"].items(), key=lambda pair: pair[1]["auroc"])
    return [[name, str(own["images"]), f"{own['auroc']:.1f}"] for name, own in classes]


def describe_error(error: Estimate | None, checks: int) -> str:
    if not error:
        return (
            "No label is marked as drawn at random, so the score is of the labelled images only, "
            "and the error rate on your folder is unknown."
        )
    return (
        f"By {checks:,} check(s) that were drawn at random, the error rate on unlabelled images is "
        f"{error.value:.1f}% (95% interval: {error.low:.1f} to {error.high:.1f})."
    )


def describe_checks(report: dict[str, Any]) -> str:
    """A sentence on the `checks` of an evaluation's report."""
    checks = report.get("checks")
    if not checks:
        return describe_error(None, 0)
    return describe_error(Estimate(**checks["error"]), checks["images"])


def describe_learning(curve: dict[str, Any]) -> str:
    """Two sentences on what `learning_curve` gave."""
    total = curve["all_labels"]
    decimals = 1 if curve["gain"] < 2 else 0
    pairs = zip(curve["scores"], curve["labels"], strict=True)
    points = ", ".join(f"{score:.0f}% with {count:,}" for score, count in pairs)
    scored = f"{curve['scored']:,} {'checks' if curve['on_checks'] else 'labelled images'}"
    return (
        f"{curve['measure'].capitalize()} on {scored}, by the number of labels: {points}. "
        f"Going from {total:,} labels to {2 * total:,} would likely add about "
        f"{curve['gain']:.{decimals}f} points."
    )

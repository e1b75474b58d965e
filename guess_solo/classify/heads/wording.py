"""A verdict as sentences and rows, for the terminal and the report."""

from typing import Any

from guess_solo.classify.heads.coverage import Coverage
from guess_solo.classify.heads.intervals import Estimate
from guess_solo.classify.heads.verdict import BALANCED, LEVEL, NOT_TRAINED, PRECISION, TOO_FEW, TOP1

USUAL_MAX_ERROR = 0.05
NO_GROUP = "(no group)"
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
    if verdict["by_group"]:
        text += " Each group is scored by a classifier that has seen none of it."
    elif verdict["series"] < verdict["images"]:
        text += (
            f" Very similar or neighbouring images stay together, in {verdict['series']} series."
        )
    unscored = sum(not scores["images"] for scores in verdict["classes"].values())
    if unscored:
        text += f" {unscored} class(es) have no image to score."
    return text


def headline(score: dict[str, Any]) -> str:
    """How often `predict` is right, from the `score` of an evaluation's report."""
    verb = "uses" if score["is_stored"] else "would fit on these labels"
    return describe_score(score, f"the classifier that predict {verb}")


def describe_score(score: dict[str, Any], classifier: str) -> str:
    if not score["run"]:
        return f"There are too few labels to score {classifier}."
    count = f"{score['images']:,}"
    if score["scoring"] != "held out":
        way = "leaving out whole groups" if score["by_group"] else "cross-validation"
        how = f"by {way} on {count} images"
    elif score.get("is_new"):
        how = f"on the {count} images here that are not among its labels"
    else:
        how = f"on {count} held-out images"
    text = f"{score['leads'].capitalize()} of {classifier}"
    if score["by_group"]:
        text += ", on a new group"
    if score["leads"] == PRECISION:
        precision = score["mean_average_precision"]["run"]
        right = f"All of an image's labels are right in {figure_of(score)}."
        return f"{text}: {precision:.1f}%, {how}. {right}{_describe_groups(score)}"
    return f"{text}: {figure_of(score)}, {how}.{_describe_groups(score)}"


def figure_of(score: dict[str, Any]) -> str:
    """The accuracy that a `score` leads with, and its interval."""
    scores = score["balanced"] if score["leads"] == BALANCED else score
    return "{value:.1f}% ({low:.1f} to {high:.1f})".format(**scores["run"])


def _describe_groups(score: dict[str, Any]) -> str:
    if not score["groups"]:
        return ""
    if not score["by_group"]:
        return " It has learnt from images of these groups, so a new group may do far worse."
    worst = min(own["score"] for own in score["groups"].values())
    count = len(score["groups"])
    return f" The worst of {count:,} group(s) has {worst:.1f}%, and the next may be worse."


def group_table(score: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of the groups' scores, the worst first."""
    groups = sorted(score["groups"].items(), key=lambda pair: pair[1]["score"])
    rows = [[name or NO_GROUP, str(own["images"]), f"{own['score']:.1f}"] for name, own in groups]
    return ["group", "images", MEASURES[score["leads"]]], rows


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


def describe_error(error: Estimate, checks: int, unlabelled: int) -> str:
    figure = f"{error.value:.1f}% (95% interval: {error.low:.1f} to {error.high:.1f})"
    if not unlabelled:
        return f"On {checks:,} check(s), the error rate is {figure}. They speak for no other image."
    return (
        f"By {checks:,} check(s), the error rate on the {unlabelled:,} unlabelled image(s) that "
        f"they speak for is {figure}."
    )


def describe_coverage(coverage: Coverage, max_error: float | None = None) -> list[str]:
    """The error rate of the images that checks speak for, and what any others need."""
    notes, max_error = [], max_error or USUAL_MAX_ERROR
    if error := coverage.error_of_covered:
        notes.append(describe_error(error, coverage.checks, coverage.covered))
    if count := len(coverage.uncovered):
        missing = coverage.checks_to_cover(max_error)
        need = f"A bound of {percent(max_error)} takes at least {missing:,} checks of them."
        notes.append(
            f"No check was drawn from {'the other' if error else 'these'} {count:,} unlabelled "
            "image(s), so their error rate is unknown. "
            + (need if missing < count else "They are too few for a bound, so label them all.")
        )
    return notes


def describe_checks(checks: dict[str, Any] | None) -> str:
    """A sentence on the `checks` of an evaluation's report."""
    if not checks:
        return (
            "No label is marked as drawn at random, so the score is of the labelled images only, "
            "and the error rate on your folder is unknown."
        )
    return describe_error(Estimate(**checks["error"]), checks["images"], checks["unlabelled"])


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def describe_learning(curve: dict[str, Any]) -> str:
    """Two sentences on what `learning_curve` gave."""
    total = curve["all_labels"]
    decimals = 1 if curve["gain"] < 2 else 0
    pairs = zip(curve["scores"], curve["labels"], strict=True)
    points = ", ".join(f"{score:.0f}% with {count:,}" for score, count in pairs)
    scored = f"{curve['scored']:,} checks"
    return (
        f"{curve['measure'].capitalize()} on {scored}, by the number of labels: {points}. "
        f"Going from {total:,} labels to {2 * total:,} would likely add about "
        f"{curve['gain']:.{decimals}f} points."
    )

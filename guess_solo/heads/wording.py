"""A verdict as sentences and rows, for the terminal and the report."""

from typing import Any

from guess_solo.heads.verdict import LEVEL, NOT_TRAINED, TOO_FEW

CLASS_HEADER = ["class", "images", "recall", "precision", "most often taken for"]
SCORE_HEADER = ["", "top-1", "interval"]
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
    text = (
        f"Top-1 in percent, with 95% intervals, on {verdict['images']} {how[verdict['scoring']]}."
    )
    if verdict["series"] < verdict["images"]:
        text += f" Very similar images stay together, in {verdict['series']} series."
    if unscored := sum(not scores["images"] for scores in verdict["classes"].values()):
        text += f" {unscored} class(es) have no image to score."
    return text


def headline(report: dict[str, Any]) -> str:
    """How often `predict` is right, from an evaluation's report."""
    scores = report.get("classifier") or report["verdict"]
    is_stored = "classifier" in report or report["same_labels"]
    which = "the classifier that predict " + ("uses" if is_stored else "would fit on these labels")
    if not (score := scores["run"]):
        return f"There are too few labels to score {which}."
    text = f"Top-1 of {which}: " + "{value:.1f}% ({low:.1f} to {high:.1f})"
    if "classifier" in report:
        how = f"on the {scores['images']} images here that are not among its labels"
    elif scores["scoring"] == "held out":
        how = f"on {scores['images']} held-out images"
    else:
        how = f"by cross-validation on {scores['images']} images"
    return f"{text.format(**score)}, {how}."


def score_rows(verdict: dict[str, Any]) -> list[list[str]]:
    """A name, a score and its interval, for those that there are."""
    names = {"start": "starting weights", "run": "this run", "difference": "difference"}
    rows = []
    for key, name in names.items():
        if score := verdict[key]:
            form = "+.1f" if key == "difference" else ".1f"
            value, low, high = (format(score[part], form) for part in ("value", "low", "high"))
            rows.append([name, value, f"{low} to {high}"])
    return rows


def class_rows(verdict: dict[str, Any]) -> list[list[str]]:
    """Each scored class's name, images, recall, precision and usual mistake, the worst first."""
    scored = {name: scores for name, scores in verdict["classes"].items() if scores["images"]}
    rows = []
    for name, scores in sorted(scored.items(), key=lambda pair: pair[1]["recall"]):
        shares = (
            "" if scores[key] is None else f"{scores[key]:.1f}" for key in ("recall", "precision")
        )
        mistakes = (f"{other} ({n})" for other, n in scores["confusion"].items() if other != name)
        rows.append([name, str(scores["images"]), *shares, next(mistakes, "")])
    return rows

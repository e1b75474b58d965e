"""What `guess-solo evaluate` calls and prints."""

import logging
import sys
from argparse import Namespace
from typing import Any

import rich
from rich import box
from rich.console import Console
from rich.table import Table

from guess_solo.classify import classifier
from guess_solo.classify.heads.wording import (
    CLASS_HEADER,
    FAULT_HEADER,
    SENTENCES,
    class_rows,
    describe_checks,
    describe_ranking,
    describe_scoring,
    fault_rows,
    group_table,
    headline,
    score_header,
    score_rows,
)
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.ranking import Ranking
from guess_solo.classify.scoring import Scoring
from guess_solo.cli.printing import print_table, print_worst
from guess_solo.errors import InputError
from guess_solo.evaluation.checkpoints import evaluate_checkpoints
from guess_solo.evaluation.few_shot import RESAMPLES
from guess_solo.messages import printable
from guess_solo.runs.files import check_writable, write_json
from guess_solo.runs.folder import Run
from guess_solo.runs.foreign import split_prefix
from guess_solo.runs.outputs import check_output, writing

log = logging.getLogger("guess_solo")


def evaluate(args: Namespace) -> None:
    if args.others or not Run(args.run).config_path.exists():
        _evaluate_checkpoints(args)
    else:
        _evaluate_run(args)


def _evaluate_checkpoints(args: Namespace) -> None:
    places = [args.run, *args.others]
    for place in places:
        if not split_prefix(place)[0].exists():
            raise InputError(f"There is no run or checkpoint {place}.")
    if args.untrained:
        raise InputError("--untrained needs one run's folder, which knows its starting weights.")
    if args.out:
        check_output(args.out, None, (), places, args.data)
    report = evaluate_checkpoints(places, args.data, args.overrides, args.shots)
    _show_protocols(report)
    if args.out:
        with writing(args.out):
            write_json(args.out, report)
        log.info("Wrote %s", args.out)


def _evaluate_run(args: Namespace) -> None:
    run = Run.open(args.run)
    path = args.out or run.evaluation_path_for(args.data)
    is_own = path.resolve() == run.evaluation_path_for(args.data).resolve()
    if is_own:
        check_writable(path)
    else:
        classifier.check_output(path, run, args.overrides, args.data)
    loaded = LoadedRun(run, args.overrides, takes_unfinished=True)
    if ranking := Ranking.of(loaded, args.data):
        show(report := ranking.report())
    elif run.adapt_options_path.exists() and not args.untrained and not args.shots:
        scoring = Scoring(loaded, args.data)
        _show_score(scoring.score(), scoring.checks, scoring.cfg.data.dataset)
        sys.stdout.flush()  # The rest is only for the file, and may take minutes.
        report = scoring.report()
    else:
        show(report := Scoring(loaded, args.data, args.shots).report(args.untrained))
    if is_own:
        run.write_evaluation(path, report)
    else:
        with writing(path):
            write_json(path, report)
    log.info("Wrote %s", path)


def _show_score(score: dict[str, Any], checks: dict[str, Any] | None, dataset: str) -> None:
    print(headline(score))
    if dataset in ("custom", "python"):
        print(describe_checks(checks))
    if score["groups"]:
        print_worst(*group_table(score), "groups")
    print_worst(CLASS_HEADER, class_rows(score), "classes")


def show(report: dict[str, Any]) -> None:
    """Print the classifier's score, the verdict and the protocols."""
    if scores := report.get("strangeness"):
        print(describe_ranking(scores))
        return print_table(FAULT_HEADER, fault_rows(scores))
    score, verdict = report["score"], report["verdict"]
    _show_score(score, report["checks"], report["data"]["dataset"])
    if score["is_new"] and not report["same_labels"]:
        print("With a classifier that is fitted on the labels here instead:")
    print_table(score_header(verdict), score_rows(verdict))
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(describe_scoring(verdict), SENTENCES[verdict["answer"]], sep="\n")
    print("\nFor comparing methods, the papers' protocols:")
    _show_protocols(report)


def _show_protocols(report: dict[str, Any]) -> None:
    for number, checkpoint in enumerate(report.get("checkpoints", ())):
        print(printable(f"block-{number}: {checkpoint['path']} ({checkpoint['method']})"))
    rich.print(_table(report))
    if "few_shot" in report:
        rich.print(_few_shot_table(report))


def _table(report: dict[str, Any]) -> Table:
    caption = (
        f"In percent, on {report['data']['val_images']} held-out images. ECE is the linear probe's "
        "calibration error, and AUROC how well its entropy finds its mistakes."
    )
    table = Table("", caption=caption, box=box.SIMPLE_HEAD)
    titles = ["linear\ntop-1", "linear\ntop-5", "kNN\ntop-1", "kNN\ntop-5", "ECE", "AUROC"]
    has_top5 = report["data"]["classes"] > 5
    shown = [k for k, title in enumerate(titles) if has_top5 or "top-5" not in title]
    for column in shown:
        table.add_column(titles[column], justify="right")

    def add_row(label: str, source: dict[str, Any], key: str, block: int | None = None) -> None:
        linear, knn = source["linear"], source["knn"]
        columns = (
            linear,
            linear["top5"],
            knn,
            knn["top5"],
            linear["calibration_error"],
            linear["auroc"],
        )
        chosen = [columns[k] for k in shown]
        values = [scores.get(key) if block is None else scores[key][block] for scores in chosen]
        table.add_row(label, *("" if value is None else f"{value:.2f}" for value in values))

    if "untrained" in report:
        add_row("untrained", report["untrained"], "blocks", 0)
    for block in range(len(report["linear"]["blocks"])):
        add_row(f"block-{block}", report, "blocks", block)
    add_row("vote", report, "vote")
    add_row("mean probability", report, "mean_probability")
    return table


def _few_shot_table(report: dict[str, Any]) -> Table:
    caption = f"Top-1 in percent: mean ± standard deviation over {RESAMPLES} resamples."
    table = Table("labels\na class", "", "linear SVM", "nearest\nneighbour", box=box.SIMPLE_HEAD)
    table.caption = caption
    for shots in report["few_shot"]["svm"]:
        columns = []
        for name, scores in report["few_shot"].items():
            rows = {f"block-{k}": block for k, block in enumerate(scores[shots]["blocks"])}
            if len(rows) > 1:
                rows["vote"] = scores[shots]["vote"]
            if "untrained" in report:
                rows = {"untrained": report["untrained"]["few_shot"][name][shots]["vote"]} | rows
            columns.append([f"{row['mean']:.2f} ± {row['std']:.2f}" for row in rows.values()])
        for cells in zip(rows, *columns, strict=True):
            table.add_row(shots, *cells)
    return table

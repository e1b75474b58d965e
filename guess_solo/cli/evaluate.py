"""What `guess-solo evaluate` calls and prints."""

import logging
from argparse import Namespace
from typing import Any

import rich
from rich import box
from rich.console import Console
from rich.table import Table

from guess_solo.classify import classifier, scoring
from guess_solo.classify.heads.wording import (
    CLASS_HEADER,
    FAULT_HEADER,
    SENTENCES,
    class_rows,
    describe_checks,
    describe_ranking,
    describe_scoring,
    fault_rows,
    headline,
    score_header,
    score_rows,
)
from guess_solo.classify.loaded import LoadedRun
from guess_solo.cli.printing import print_table
from guess_solo.errors import InputError
from guess_solo.evaluation.checkpoints import evaluate_checkpoints
from guess_solo.evaluation.few_shot import RESAMPLES
from guess_solo.messages import printable
from guess_solo.runs.files import check_writable, write_json
from guess_solo.runs.folder import Run
from guess_solo.runs.foreign import split_prefix
from guess_solo.runs.outputs import check_output, writing

log = logging.getLogger("guess_solo")

SHOWN_CLASSES = 20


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
    report = scoring.evaluate(loaded, args.data, args.untrained, args.shots)
    show(report)
    if is_own:
        run.write_evaluation(path, report)
    else:
        with writing(path):
            write_json(path, report)
    log.info("Wrote %s", path)


def show(report: dict[str, Any]) -> None:
    """Print the classifier's score, the verdict on the training, and the papers' protocols."""
    console = Console(markup=False, emoji=False, highlight=False)
    if scores := report.get("strangeness"):
        print(describe_ranking(scores))
        return print_table(FAULT_HEADER, fault_rows(scores))
    verdict = report["verdict"]
    print(headline(report))
    if report["data"]["dataset"] in ("custom", "python"):
        print(describe_checks(report))
    if len(classes := class_rows(report.get("classifier", verdict))) > SHOWN_CLASSES:
        print(f"The {SHOWN_CLASSES} hardest of {len(classes)} classes:")
    print_table(CLASS_HEADER, classes[:SHOWN_CLASSES])
    if "classifier" in report and not report["same_labels"]:
        print("With a classifier that is fitted on the labels here instead:")
    print_table(score_header(verdict), score_rows(verdict))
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
    for title in ("linear\ntop-1", "linear\ntop-5", "kNN\ntop-1", "kNN\ntop-5", "ECE", "AUROC"):
        table.add_column(title, justify="right")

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
        values = [scores.get(key) if block is None else scores[key][block] for scores in columns]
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

"""What `guess-solo embed`, `predict`, `export` and `report` call and print."""

import logging
from argparse import Namespace

from guess_solo.classify.classifier import check_output
from guess_solo.classify.feature_files import check_parquet, is_parquet
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import load
from guess_solo.classify.results import Predictions
from guess_solo.cli.printing import print_table, print_worst
from guess_solo.cli.ranks import shared_model
from guess_solo.errors import InputError
from guess_solo.messages import printable
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.folder import Run
from guess_solo.runs.outputs import write_outputs

log = logging.getLogger("guess_solo")


def embed(args: Namespace) -> None:
    run = Run.open(args.run)
    if is_parquet(args.out):
        check_parquet(args.out)
    else:
        check_output(args.out, run, args.overrides, *args.images)
    if model := shared_model(run, args):
        log.info("Wrote %d x %d features to %s", *model.embed_to(args.images, args.out), args.out)


def predict(args: Namespace) -> None:
    run = Run.open(args.run)
    check_output(args.out, run, args.overrides, *args.images, args.data)
    if args.max_missed is not None and args.find is None:
        raise InputError("--max-missed needs the class to --find.")
    flags = ("max_error", "find", "max_missed", "sort_into", "same_source", "false_alarms", "tile")
    given = {key: getattr(args, key) for key in flags if getattr(args, key) is not None}
    if not (model := shared_model(run, args)):
        return
    result = model.predict(args.images, args.data, args.maps, **given)
    result.save(args.out, args.probabilities)
    first = "strangest" if result.is_ranking else "least certain"
    first = printable(f"likeliest to be {args.find}") if args.find else first
    log.info("Wrote %d predictions to %s, the %s first", len(result.paths), args.out, first)
    if len(result.skipped):
        log.warning("%d image(s) could not be read, and have no row.", len(result.skipped))
    if args.maps:
        log.info("Wrote their maps in %s", args.maps)
    if args.sort_into:
        log.info("Sorted them into %s", args.sort_into)
    for note in result.notes:
        print(printable(note))
    if result.counts:
        _print_counts(result)
    if result.groups:
        _print_groups(result)


def _print_groups(result: Predictions) -> None:
    def hardness(name: str) -> tuple[bool, float, float]:
        group = result.groups[name]
        error = group["error_rate"].value if group["error_rate"] else 100
        return group["has_drifted"], error, group["unfamiliar"] / group["images"]

    rows = []
    for name in sorted(result.groups, key=hardness, reverse=True):
        group, error = result.groups[name], result.groups[name]["error_rate"]
        drift = f"{group['unfamiliar']:,}" + (", drifted" if group["has_drifted"] else "")
        rate = f"{error.value:.1f}% ({error.low:.1f} to {error.high:.1f})" if error else "unknown"
        rows.append([name, f"{group['images']:,}", drift, f"{group['checks']:,}", rate])
    print_worst(["group", "images", "unfamiliar", "checks", "error rate"], rows, "groups")


def _print_counts(result: Predictions) -> None:
    header, rows = ["class", "answers"], []
    if result.error_rate:
        header += ["corrected", "95% interval"]
    for name, count in result.counts.items():
        row = [name, f"{count['answers']:,}"]
        if result.error_rate:
            row += [f"{count['estimate']:,}", f"{count['low']:,} to {count['high']:,}"]
        rows.append(row)
    print_table(header, rows)


def export(args: Namespace) -> None:
    files = load(args.run, args.overrides).export(
        args.format,
        args.out,
        args.block,
        args.data,
        max_error=args.max_error,
        false_alarms=args.false_alarms,
    )
    log.info("Wrote %s", ", ".join(map(str, files)))


def report(args: Namespace) -> None:
    from guess_solo.classify.report.gathering import report_page

    run = Run.open(args.run)
    out = args.out or run.report_path
    if is_own := out.resolve() == run.report_path.resolve():
        check_writable(out)
    else:
        check_output(out, run, args.overrides, args.data)
    page = report_page(LoadedRun(run, args.overrides, takes_unfinished=True), args.block, args.data)
    if is_own:
        write_text(out, page)
    else:
        write_outputs({out: page})
    log.info("Wrote %s", out)

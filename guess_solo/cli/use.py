"""What `guess-solo embed`, `predict`, `export` and `report` call and print."""

import logging
from argparse import Namespace

from guess_solo.classify.classifier import check_output
from guess_solo.classify.feature_files import check_parquet, is_parquet
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import load
from guess_solo.classify.results import Predictions
from guess_solo.cli.printing import print_table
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
    flags = {key: getattr(args, key) for key in ("max_error", "find", "max_missed", "sort_into")}
    given = {key: value for key, value in flags.items() if value is not None}
    if not (model := shared_model(run, args)):
        return
    result = model.predict(args.images, args.data, args.maps, **given)
    result.save(args.out)
    first = "strangest" if result.is_ranking else "least certain"
    log.info("Wrote %d predictions to %s, the %s first", len(result.paths), args.out, first)
    if len(result.skipped):
        log.warning("%d image(s) could not be read, and have no row.", len(result.skipped))
    if args.maps:
        log.info("Wrote their heat maps in %s", args.maps)
    if args.sort_into:
        log.info("Sorted links to them into %s", args.sort_into)
    for note in result.notes:
        print(printable(note))
    if result.counts:
        _print_counts(result)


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
    files = load(args.run, args.overrides).export(args.format, args.out, args.block, args.data)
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

"""What `guess-solo embed`, `predict`, `export` and `report` call and print."""

import logging
from argparse import Namespace

from guess_solo.api.loaded import LoadedRun
from guess_solo.api.model import Model, load
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.folder import Run
from guess_solo.runs.outputs import check_output, write_outputs

log = logging.getLogger("guess_solo")


def embed(args: Namespace) -> None:
    check_output(args.out, run := Run.open(args.run), args.overrides, *args.images)
    result = Model(LoadedRun(run, args.overrides)).embed(args.images)
    result.save(args.out)
    log.info("Wrote %d x %d features to %s", *result.embeddings.shape, args.out)


def predict(args: Namespace) -> None:
    check_output(args.out, run := Run.open(args.run), args.overrides, *args.images, args.data)
    result = Model(LoadedRun(run, args.overrides)).predict(args.images, args.data, args.maps)
    result.save(args.out)
    first = "least certain" if result.strangeness is None else "strangest"
    log.info("Wrote %d predictions to %s, the %s first", len(result.paths), args.out, first)
    if args.maps:
        log.info("Wrote their heat maps in %s", args.maps)


def export(args: Namespace) -> None:
    files = load(args.run, args.overrides).export(args.format, args.out, args.block, args.data)
    log.info("Wrote %s", ", ".join(map(str, files)))


def report(args: Namespace) -> None:
    from guess_solo.api.reporting import report_page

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

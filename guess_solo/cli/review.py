"""What `guess-solo review` calls and prints."""

import logging
from argparse import Namespace

from guess_solo.classify.review.reviewing import PAGE, files_in
from guess_solo.cli.ranks import shared_model
from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from guess_solo.runs.outputs import check_output, write_outputs
from guess_solo.spreadsheet import to_csv

log = logging.getLogger("guess_solo")


def review(args: Namespace) -> None:
    if args.similar:
        return _similar(args)
    if not args.out:
        raise InputError("Name a folder for the review with --out.")
    for path in files_in(args.out).values():
        check_output(path, None, (), args.images, args.data)
    if not (model := shared_model(Run.open(args.run), args)):
        return
    result = model.review(args.images, args.data, args.budget, args.checks)
    result.save(args.out)
    for note in result.notes:
        print(note)
    if drawn := sum(row["random"] for row in result.to_label):
        log.info("The last %d images to label are checks, drawn at random. Skip none.", drawn)
    groups = {row["group"] for row in result.duplicates}
    log.info(
        "%d images to label, %d suspect labels, and %d groups of copies. Open %s",
        len(result.to_label),
        len(result.suspect_labels),
        len(groups),
        args.out / PAGE,
    )


def _similar(args: Namespace) -> None:
    path = args.out and args.out / "similar.csv"
    if path:
        check_output(path, None, (), args.images)
    if not (model := shared_model(Run.open(args.run), args)):
        return
    rows = model.similar(args.similar, args.images, args.budget or 20)
    text = to_csv([list(rows[0]), *map(dict.values, rows)])
    print(text.replace("\r\n", "\n").encode(errors="replace").decode(), end="")
    if path:
        write_outputs({path: text})
        log.info("Wrote %s", path)

"""What `guess-solo review` calls and prints."""

import logging
from argparse import Namespace

from guess_solo.api.model import load
from guess_solo.api.reviewing import PAGE, check_folder
from guess_solo.errors import InputError
from guess_solo.presentation.spreadsheet import to_csv
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.outputs import check_output, is_as_written

log = logging.getLogger("guess_solo")

SIMILAR_HEADER = ("path", "score")


def review(args: Namespace) -> None:
    if args.similar:
        return _similar(args)
    if not args.out:
        raise InputError("Name a folder for the review with --out.")
    labels = args.data if isinstance(args.data, list) else [args.data] * bool(args.data)
    check_folder(args.out, *args.images, *labels)
    result = load(args.run, args.overrides).review(args.images, args.data, args.budget)
    result.save(args.out)
    log.info(
        "%d images to label, %d suspect labels, and %d groups of copies. Open %s",
        *(len(result.to_label), len(result.suspect_labels)),
        *(len({row["group"] for row in result.duplicates}), args.out / PAGE),
    )


def _similar(args: Namespace) -> None:
    path = args.out and args.out / "similar.csv"
    if path and path.is_file() and is_as_written(path, SIMILAR_HEADER):
        check_writable(path)
    elif path:
        check_output(path)
    rows = load(args.run, args.overrides).similar(args.similar, args.images, args.budget or 20)
    text = to_csv([SIMILAR_HEADER, *map(dict.values, rows)])
    print(text.replace("\r\n", "\n").encode(errors="replace").decode(), end="")
    if path:
        write_text(path, text)
        log.info("Wrote %s", path)

"""Parses the arguments and runs the command. torch loads only after the first."""

import contextlib
import gc
import importlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from guess_solo.cli.parser import create_parser
from guess_solo.errors import exit_status
from guess_solo.messages import print_messages

IN_USE = ("embed", "predict", "export", "report")
"""The commands in `cli/use.py`. Every other has a module of its own name."""
CONTINUING = ("adapt", "pretrain", "reproduce", "transfer")
CONTINUATION = "The same command continues from the last checkpoint."


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Keep the garbage collector away from the million objects that importing torch makes."""
    is_first = "torch" not in sys.modules and gc.isenabled()
    if is_first:
        gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
            gc.enable()


def _is_checkpoint(word: str) -> bool:
    """Whether a word is no key=value. A checkpoint's name often has an =, as in ep=9.ckpt."""
    is_override = re.match(r"[+~]*[\w.]+=", word) and not word.endswith(".ckpt")
    return not is_override or os.path.lexists(word.partition("#")[0])


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = create_parser()
    # argparse takes positionals in one stretch, but overrides may stand on both sides of a flag.
    args, rest = parser.parse_known_args(argv)
    if stray := [item for item in rest if item.startswith("-") or "overrides" not in args]:
        parser.error(f"unrecognized arguments: {' '.join(stray)}")
    if rest:
        args.overrides += rest
    if "images" in args:  # Likewise, it has left all but the first of them among the overrides.
        more = list(filter(os.path.lexists, args.overrides))
        args.images = [args.images, *map(Path, more)]
        args.overrides = [item for item in args.overrides if item not in more]
    if args.command == "evaluate":
        more = list(filter(_is_checkpoint, args.overrides))
        args.others = [Path(item).expanduser() for item in more]
        args.overrides = [item for item in args.overrides if item not in more]

    print_messages()
    name = "use" if args.command in IN_USE else args.command
    with loading():
        module = importlib.import_module(f"guess_solo.cli.{name}")
    how_to_continue = CONTINUATION if args.command in CONTINUING else ""
    return exit_status(lambda: getattr(module, args.command)(args), how_to_continue)

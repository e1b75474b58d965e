"""Parses the arguments and runs the command. torch loads only after the first."""

import contextlib
import gc
import importlib
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from guess_solo.cli.parser import create_parser, paths
from guess_solo.errors import InputError, Question, exit_status
from guess_solo.messages import print_messages

IN_USE = ("embed", "predict", "export", "report")
"""The commands in `cli/use.py`. Every other has a module of its own name."""
CONTINUING = ("adapt", "pretrain", "reproduce", "transfer")
LASTING = ("check", "label", "orbits", "reproduce")
"""The commands whose inputs may change while they run."""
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


def _is_path(word: str) -> bool:
    """Whether a word is no key=value. A checkpoint's name often has an =, as in ep=9.ckpt."""
    is_override = re.match(r"[+~]*[\w.]+=", word) and not word.endswith(".ckpt")
    return not is_override or os.path.lexists(word.partition("#")[0])


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    args = _parse(words)
    print_messages()
    name = "use" if args.command in IN_USE else args.command
    with loading():
        module = importlib.import_module(f"guess_solo.cli.{name}")
    how_to_continue = CONTINUATION if args.command in CONTINUING else ""
    return exit_status(lambda: _run(getattr(module, args.command), args, words), how_to_continue)


def _parse(words: list[str]) -> Namespace:
    parser = create_parser()
    # argparse takes positionals in one stretch, but overrides may stand on both sides of a flag.
    args, rest = parser.parse_known_args(words)
    if stray := [item for item in rest if item.startswith("-") or "overrides" not in args]:
        parser.error(f"unrecognized arguments: {' '.join(stray)}")
    if rest:
        args.overrides += rest

    # Likewise, it has left all paths but the first among the overrides.
    if "images" in args:
        args.images = [args.images, *map(Path, _take(args, os.path.lexists))]
    elif args.command == "evaluate":
        args.others = [Path(word).expanduser() for word in _take(args, _is_path)]
    elif args.command == "fit":
        args.overrides = [args.labels, *args.overrides] if args.labels else args.overrides
        named = [paths(word) for word in _take(args, _is_path)]
        args.labels = [path for own in named for path in (own if isinstance(own, list) else [own])]
    return args


def _take(args: Namespace, is_taken: Callable[[str], bool]) -> list[str]:
    """Take some words out of the overrides."""
    taken = [word for word in args.overrides if is_taken(word)]
    args.overrides = [word for word in args.overrides if word not in taken]
    return taken


def _run(
    command: Callable[[Namespace], int | None], args: Namespace, words: list[str]
) -> int | None:
    from guess_solo.config.data import TABLE_KEYS, table_overrides
    from guess_solo.data.sources.once import reading_once

    if "path_column" in args:
        args.overrides += table_overrides(**{key: getattr(args, key) for key in TABLE_KEYS})
    try:
        with contextlib.nullcontext() if args.command in LASTING else reading_once():
            return command(args)
    except Question as question:
        raise InputError(question.with_commands(words)) from question

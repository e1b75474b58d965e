"""Parses the arguments and runs the command. torch loads only after the first."""

import importlib
from collections.abc import Sequence

from guess_solo.cli.parser import create_parser
from guess_solo.errors import exit_status

MODULES = {
    "pretrain": "commands",
    "evaluate": "commands",
    "reproduce": "reproduce",
    "orbits": "orbits",
    "transfer": "transfer",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = create_parser()
    # argparse takes positionals in one stretch, but overrides may stand on both sides of a flag.
    args, rest = parser.parse_known_args(argv)
    if stray := [item for item in rest if item.startswith("-") or "overrides" not in args]:
        parser.error(f"unrecognized arguments: {' '.join(stray)}")
    if rest:
        args.overrides += rest

    from guess_solo.host.lightning import set_up_logging

    set_up_logging()
    module = importlib.import_module(f"guess_solo.cli.{MODULES.get(args.command, 'use')}")
    return exit_status(lambda: getattr(module, args.command)(args))

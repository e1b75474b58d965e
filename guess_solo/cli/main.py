"""Parses the arguments, and turns a refusal into a line of text. torch loads only after that."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from guess_solo.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = _parser()
    # argparse takes positionals in one stretch, but overrides may stand on both sides of a flag.
    args, rest = parser.parse_known_args(argv)
    if flags := [item for item in rest if item.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    args.overrides += rest

    from guess_solo.cli import commands

    try:
        commands.set_up_logging()
        {"pretrain": commands.pretrain, "evaluate": commands.evaluate}[args.command](args)
    except (InputError, OSError) as error:
        # A data loader puts its worker's traceback in front of the message.
        message = str(error).rpartition(f"{InputError.__name__}: ")[2].strip()
        print(f"guess-solo: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="guess-solo", description="GUESS and majority-vote ensembles for solo-learn."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "train a run's blocks, or continue where it stopped"
    pretrain = commands.add_parser(
        "pretrain", help=summary, description=summary, allow_abbrev=False
    )
    config = pretrain.add_mutually_exclusive_group(required=True)
    config.add_argument(
        "--config", metavar="NAME_OR_PATH", help="a YAML file, or a shipped one such as guess.yaml"
    )
    config.add_argument("--config-name", metavar="NAME", help="the same, as solo-learn spells it")
    pretrain.add_argument("--config-path", metavar="DIR", default="", help="the config's folder")
    pretrain.add_argument(
        "overrides", nargs="*", metavar="key=value", help="for example ensemble.size=3"
    )

    summary = "score each block by linear probe and kNN, then their vote"
    evaluate = commands.add_parser(
        "evaluate", help=summary, description=summary, allow_abbrev=False
    )
    evaluate.add_argument("run", metavar="RUN", type=Path, help="<checkpoint.dir>/<name>")
    evaluate.add_argument(
        "overrides", nargs="*", metavar="key=value", help="for example data.val_path=FOLDER"
    )
    evaluate.add_argument(
        "--untrained", action="store_true", help="also score the backbone as it was before training"
    )
    evaluate.add_argument(
        "--out", metavar="FILE", type=Path, help="where to write (default: RUN/evaluation.json)"
    )
    return parser

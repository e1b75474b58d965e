"""What `guess-solo pretrain` calls and prints."""

from argparse import Namespace
from pathlib import Path

from guess_solo.config.hardware import keep_freed_memory
from guess_solo.evaluation.splits import can_be_scored
from guess_solo.messages import suggest_command
from guess_solo.solo.lightning import quieten
from guess_solo.training import ensemble
from guess_solo.training.configuring import load_config


def pretrain(args: Namespace) -> None:
    quieten()
    cfg = load_config(Path(args.config_path, args.config or args.config_name), args.overrides)
    keep_freed_memory(cfg)
    run = ensemble.pretrain(cfg)
    if not cfg.checkpoint.enabled:
        return
    if can_be_scored(cfg.data):
        suggest_command("Done. Score it with", "evaluate", run.path)
    else:
        suggest_command(
            "Done. There are no labels to score it on. Look at it with", "report", run.path
        )

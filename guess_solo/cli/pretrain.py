"""What `guess-solo pretrain` calls and prints."""

import logging
import shlex
from argparse import Namespace
from pathlib import Path

from guess_solo.config.hardware import keep_freed_memory
from guess_solo.solo.lightning import quieten
from guess_solo.training import ensemble
from guess_solo.training.configuring import load_config

log = logging.getLogger("guess_solo")


def pretrain(args: Namespace) -> None:
    quieten()
    cfg = load_config(Path(args.config_path, args.config or args.config_name), args.overrides)
    keep_freed_memory(cfg)
    run = ensemble.pretrain(cfg)
    if cfg.checkpoint.enabled:
        log.info("Done. Score it with: guess-solo evaluate %s", shlex.quote(str(run.path)))

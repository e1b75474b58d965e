"""The logger that sends a training to Weights & Biases."""

import logging
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from guess_solo.config.schema import Wandb
from guess_solo.errors import InputError
from guess_solo.runs.files import write_text
from guess_solo.solo.lightning import is_rank_zero, pl

log = logging.getLogger(__name__)


class Logs(NamedTuple):
    folder: Path
    run: str
    part: str
    """The end of the name that W&B gives this training, after the run's."""
    config: dict[str, Any]


def wandb_logger(settings: Wandb, logs: Logs) -> pl.loggers.Logger:
    import wandb

    id_path, is_offline = logs.folder / "wandb_id", settings.offline
    if is_rank_zero() and not id_path.exists():  # So that resumed training continues its run.
        write_text(id_path, secrets.token_hex(8))
    try:
        if is_rank_zero() and not is_offline:
            wandb.login(verify=False)
    except wandb.errors.UsageError:  # solo-learn's recipes all switch W&B on.
        log.warning("W&B has no login here, so it logs offline. wandb.enabled=false stops it.")
        is_offline = True
    logger = pl.loggers.WandbLogger(
        name=f"{logs.run}/{logs.part}",
        group=settings.group or logs.run,
        id=id_path.read_text() if is_rank_zero() else None,
        project=settings.project,
        entity=None if settings.entity == "None" else settings.entity,  # As those recipes spell it.
        offline=is_offline,
        mode="offline" if is_offline else None,  # Trying to log in has fixed the default.
        save_dir=logs.folder,
        config=logs.config | {"row": settings.row or logs.run},
    )
    try:
        _ = logger.experiment
    except wandb.errors.Error as error:
        raise InputError(
            f"Cannot log to W&B as wandb.entity={settings.entity}: {error} "
            "Set that key to your own, or wandb.enabled=false."
        ) from error
    return logger

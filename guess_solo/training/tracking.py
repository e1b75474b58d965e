"""The logger that sends a training to Weights & Biases."""

import json
import logging
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from guess_solo.config.schema import Wandb
from guess_solo.errors import InputError
from guess_solo.runs.files import write_json, write_text
from guess_solo.solo.lightning import is_rank_zero, pl

log = logging.getLogger(__name__)

DESTINATIONS = "wandb_groups.json"


class Logs(NamedTuple):
    folder: Path
    run: str
    part: str
    """The end of the name that W&B gives this training, after the run's."""
    config: dict[str, Any]


def is_offline(settings: Wandb) -> bool:
    """Whether W&B writes only to the disk: because it is asked to, or has no login."""
    return settings.offline or not _has_login()


def _has_login() -> bool:
    import wandb

    try:
        wandb.login(verify=False)
    except wandb.errors.UsageError:  # solo-learn's recipes all switch W&B on.
        log.warning("W&B has no login here, so it logs offline. wandb.enabled=false stops it.")
        return False
    return True


def destination(settings: Wandb, group: str, offline: bool) -> dict[str, Any]:
    """The arguments of `wandb.init` that say where a run goes."""
    return {
        "project": settings.project,
        "entity": None if settings.entity == "None" else settings.entity,  # As solo-learn has it.
        "group": group,
        "mode": "offline" if offline else None,  # Trying to log in has fixed the default.
    }


def has_curves_at(folder: Path, place: dict[str, Any]) -> bool:
    """Whether all of a training's curves have been sent to this `destination`."""
    return place in _destinations(folder)


def note_curves_at(folder: Path, place: dict[str, Any]) -> None:
    write_json(folder / DESTINATIONS, [*_destinations(folder), place])


def _destinations(folder: Path) -> list[dict[str, Any]]:
    path = folder / DESTINATIONS
    return json.loads(path.read_bytes()) if path.exists() else []


def wandb_logger(settings: Wandb, logs: Logs) -> pl.loggers.Logger:
    import wandb

    id_path = logs.folder / "wandb_id"
    offline = is_offline(settings) if is_rank_zero() else settings.offline
    place = destination(settings, settings.group or logs.run, offline)
    if is_rank_zero() and not id_path.exists():  # So that resumed training continues its run.
        write_text(id_path, secrets.token_hex(8))
    logger = pl.loggers.WandbLogger(
        name=f"{logs.run}/{logs.part}",
        id=id_path.read_text() if is_rank_zero() else None,
        offline=offline,
        **place,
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
    if is_rank_zero() and not (logs.folder / "last.ckpt").exists():
        note_curves_at(logs.folder, place)
    return logger

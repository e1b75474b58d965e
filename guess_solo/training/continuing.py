"""What may change when a run, or another run's checkpoint, is continued."""

import json
import shlex
from pathlib import Path
from typing import Any

import yaml

from guess_solo.config.fingerprint import changed_values, fingerprint
from guess_solo.config.schema import CHECKPOINT_KEY, Config, Optimizer
from guess_solo.config.section import Role
from guess_solo.config.teacher import Teacher
from guess_solo.data.inventory import Inventory
from guess_solo.errors import InputError
from guess_solo.methods.digest import code_digest
from guess_solo.methods.outside import references
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.files import numbered_name
from guess_solo.runs.folder import Run
from guess_solo.training.block import block_values
from guess_solo.training.configuring import stored_fingerprint

WHICH_IMAGES = (
    "data.dataset",
    "data.val_fraction",
    "data.set_aside",
    "data.fraction",
    "data.max_orbits",
    "data.orbits",
)


def check_continuable(run: Run, cfg: Config) -> None:
    """Refuse to mix blocks or epochs that were trained under different configs."""
    if not run.is_started():
        _check_unclaimed(run)
        return
    if not cfg.auto_resume.enabled:
        raise InputError(f"{run.path} exists and auto_resume is off. Choose another name.")
    stored = run.read_config()
    if run.inventory_path.exists():  # It tells whether the images are the same, wherever they lie.
        stored.data = stored.data.model_copy(update={"train_path": cfg.data.train_path})
    if changes := changed_values(stored_fingerprint(stored, cfg), fingerprint(cfg)):
        raise InputError(
            f"{run.path} was trained with another config ({changes}). "
            "Choose another name, or undo the change."
        )
    # An edit that adds an option is let through, as its default is meant to change nothing.
    has_gained = cfg.method_kwargs.keys() > stored.method_kwargs.keys()
    if run.is_of_other_code(code_digest(cfg)) and not has_gained:
        raise InputError(
            f"{', '.join(sorted(references(cfg)))} has been edited since {run.path} was trained "
            f"with it. Choose another name. If the edit changes nothing that is learnt, delete "
            f"{run.code_path}."
        )


def _check_unclaimed(run: Run) -> None:
    """Refuse a folder in which a new run would replace a file that is not a run's."""
    if present := [path for path in (run.config_path, run.inventory_path) if path.exists()]:
        try:
            run.read_config()
        except InputError:
            raise InputError(f"A run would replace {present[0]}. Choose another name.") from None


def how_to_continue(run: Run, cfg: Config) -> str:
    if cfg.data.given:
        return f"Or go on from its weights under another name, with backbone.checkpoint={run.path}"
    keys = {
        "name": numbered_name(cfg.name, lambda name: Path(cfg.checkpoint.dir, name).exists()),
        "backbone.checkpoint": run.path,
        "resume_from_checkpoint": "null" if cfg.resume_from_checkpoint else None,
    }
    stored = yaml.safe_load(run.config_path.read_bytes()) if run.is_started() else {}
    if stored and stored["checkpoint"]["dir"] != cfg.checkpoint.dir:
        keys["checkpoint.dir"] = cfg.checkpoint.dir
    for key in ("train_path", "val_path"):
        if stored and stored["data"][key] != (value := getattr(cfg.data, key)):
            keys[f"data.{key}"] = value if isinstance(value, str) else json.dumps(value)
    words = (f"{key}={value}" for key, value in keys.items() if value)
    command = shlex.join(["guess-solo", "pretrain", "--config", str(run.config_path), *words])
    return f"Or go on from its weights, as a new run: {command}"


def check_starting_point(cfg: Config, path: Path, inventory: Inventory) -> None:
    checkpoint = read_checkpoint(path)
    stored, dumped = checkpoint[CHECKPOINT_KEY]["config"], block_values(cfg, 0)
    method, epochs = stored["method"], checkpoint.get("epoch", 0) + 1
    if method != cfg.method:
        raise InputError(f"{path} holds a block of {method}, not of {cfg.method}.")
    if checkpoint["global_step"] and epochs >= cfg.max_epochs:
        raise InputError(f"{path} has already had {epochs} epochs. Raise max_epochs.")
    source = Run(path.parents[1])
    if cfg.teacher.networks and source.config_path.exists():  # It holds features of its images.
        source.check_images(inventory, "Or start from its weights with backbone.checkpoint.")
        old, new = (fingerprint(config, Role.FEED) for config in (source.read_config(), cfg))
        if changes := changed_values(
            *({k: values.get(k) for k in WHICH_IMAGES} for values in (old, new))
        ):
            raise InputError(f"{path} holds a teacher's features of other images ({changes}).")
    if changes := changed_values(*(_restored(config) for config in (stored, dumped))):
        raise InputError(
            f"{path} would bring back its own settings ({changes}; rates are for the whole batch). "
            "Undo the change, or start from its weights alone with backbone.checkpoint."
        )


def _restored(config: dict[str, Any]) -> dict[str, Any]:
    """The values of a block's config that its checkpoint's state overrules."""
    optimizer = Optimizer.parse(config["optimizer"]).deciding_values()
    teacher = Teacher.parse(config.get("teacher", {})).deciding_values()
    values = {
        f"optimizer.{k}": round(v, 12) if isinstance(v, float) else v for k, v in optimizer.items()
    }
    return values | {f"teacher.{key}": value for key, value in teacher.items()}

"""Starts an adaptation, or continues it under the choices that it stored."""

import json
import logging
from pathlib import Path

from guess_solo.adaptation.frozen import frozen_config, store_frozen
from guess_solo.adaptation.wish import Survey, Wish, data_for, placed_at
from guess_solo.config.data import Data
from guess_solo.config.fingerprint import changed_values
from guess_solo.config.hardware import describe_hardware, keep_freed_memory
from guess_solo.config.overrides import merged, overridden
from guess_solo.config.schema import FROZEN, Config
from guess_solo.config.section import Role
from guess_solo.data.splits import load_splits
from guess_solo.errors import InputError, NoWeights
from guess_solo.runs.files import check_writable, write_json
from guess_solo.runs.folder import Run

log = logging.getLogger(__name__)

WITHOUT_THE_HUB = (
    "Without the Hugging Face Hub, there are two ways:\n"
    "- Copy a network's model.safetensors from huggingface.co/timm, and name it as "
    "--backbone NAME=FILE. Add --student NAME=FILE to train, or --minutes 0.\n"
    "- Train from scratch: guess-solo pretrain --config quick_cpu.yaml data.dataset=custom "
    "data.train_path=IMAGES"
)


def adapt(run: Run, data: Data, wish: Wish) -> Config:
    try:
        cfg = _stored(run, data, wish) if run.is_started() else _new(run, data, wish)
        (store_frozen if cfg.method == FROZEN else _train)(cfg)
    except NoWeights as error:
        raise InputError(f"{error}\n{WITHOUT_THE_HUB}") from error
    return cfg


def promised_seconds(run: Run) -> float:
    return json.loads(_wish_path(run).read_bytes())["promised_seconds"]


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.1f} min"


def _wish_path(run: Run) -> Path:
    return run.path / "adapt.json"


def _new(run: Run, data: Data, wish: Wish) -> Config:
    check_writable(run.config_path)
    if not _wish_path(run).exists() and run.path.exists() and any(run.path.iterdir()):
        raise InputError(f"{run.path} holds other files. Name a new or empty folder as --out.")
    data = data_for(run, data, wish)
    survey, seconds = Survey.of(load_splits(data)[0], data), 0.0
    if not wish.minutes:
        cfg = frozen_config(run, data, wish, survey)
        log.info("Taking %s as it is, at %d px.", cfg.backbone.name, cfg.input_view.crop_size)
    else:
        from guess_solo.adaptation.schedule import choose_schedule

        cfg, images, steps, seconds = choose_schedule(run, data, wish, survey)
        log.info(
            "%s at %d px will learn from %s at %d px: %d steps on %d of the %d images, no labels."
            "\nThe result is %s. It should take %s on %s.",
            *(cfg.backbone.name, cfg.augmentations[0].crop_size, wish.backbone, cfg.teacher.size),
            *(
                steps,
                images,
                survey.images,
                "both, joined" if cfg.teacher.joined else "the student",
            ),
            *(duration(seconds), describe_hardware(cfg)),
        )
    stored = {"wish": wish.model_dump(exclude={"overrides"}), "promised_seconds": round(seconds, 1)}
    write_json(_wish_path(run), stored)
    return cfg


def _stored(run: Run, data: Data, wish: Wish) -> Config:
    """Other images, and overrides that would change what is learnt, are refused later."""
    try:
        old = json.loads(_wish_path(run).read_bytes())["wish"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{run.path} holds a run that adapt did not begin.") from error
    if changes := changed_values(run.move().follow(old), wish.model_dump(exclude={"overrides"})):
        raise InputError(
            f"{run.path} was adapted otherwise ({changes}). Name another --out, or undo the change."
        )
    own = run.read_config()
    images = data.values_of(Role.SOURCE) | {"literal": data.literal or own.data.literal}
    if data.train_path == own.data.train_path:
        images["val_path"] = data.val_path or own.data.val_path
    values = overridden(merged(own.model_dump(mode="json"), {"data": images}), wish.overrides)
    cfg = Config.parse(placed_at(run, values))
    cfg.data = cfg.data.continuing(own.data).holding(data.given)
    log.info("%s is begun, and keeps the choices in its config.yaml.", run.path)
    return cfg


def _train(cfg: Config) -> None:
    from guess_solo.solo.lightning import quieten
    from guess_solo.training.ensemble import pretrain

    quieten()
    keep_freed_memory(cfg)
    pretrain(cfg)

"""The config and the network of a checkpoint that is used without a run folder."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from guess_solo.config.data import Data
from guess_solo.config.overrides import key_of, overridden
from guess_solo.config.schema import CHECKPOINT_KEY, Config, check_format
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.models.backbones import RESNETS
from guess_solo.runs.foreign import Checkpoint
from guess_solo.runs.migrations import migrate_config
from guess_solo.runs.networks import network_in
from guess_solo.solo.backbones import Architecture

EXAMPLES = {
    "backbone.name": "resnet18",
    "backbone.stem": "small",
    "augmentations.0.crop_size": "32",
    "augmentations.0.mean": "[0.485,0.456,0.406]",
    "augmentations.0.std": "[0.229,0.224,0.225]",
}
"""The keys that say what a checkpoint does not, each with a value to show in a message."""
STEMS = "The stem is 3 x 3, and small pads it by 1. solo-learn's pads by 2, and is called solo."
NO_TRAINING = {"name": "checkpoint", "max_epochs": 1, "optimizer": {"batch_size": 2, "lr": 1}}
"""Stands in for the keys that a config must have, and that only training reads."""


def describes_backbone(override: str) -> bool:
    key = key_of(override)
    if key in EXAMPLES or key.startswith("backbone.kwargs"):
        return True
    if key.startswith(("backbone", "augmentations")):
        known = ", ".join([*EXAMPLES, "backbone.kwargs.*"])
        raise InputError(f"{key} does not describe a checkpoint. These keys do: {known}.")
    return False


def config_of(checkpoint: Checkpoint, overrides: Sequence[str]) -> Config:
    """How a checkpoint is built and fed. `overrides` supply what it does not record."""
    blank: dict[str, Any] = {"backbone": {}, "augmentations": [{}]}
    asked = overridden(blank, overrides)
    provenance = checkpoint.provenance
    backbone = {"name": provenance.name, "stem": provenance.stem, "kwargs": provenance.kwargs}
    view = {"crop_size": provenance.size, "mean": provenance.mean, "std": provenance.std}
    backbone = _completed(backbone, asked["backbone"], "backbone", checkpoint)
    view = _completed(view, asked["augmentations"][0], "augmentations.0", checkpoint)
    if backbone["name"] and backbone["name"] not in RESNETS:
        backbone["stem"] = backbone["stem"] or "standard"
    _check_complete(checkpoint, backbone, view)

    if block := _block_config(checkpoint):
        return Config.parse(NO_TRAINING | block | {"backbone": backbone})
    values = {
        "method": provenance.method or "unknown",
        "backbone": backbone,
        "augmentations": [view | {"num_crops": 1}],
        "data": {"dataset": "python", "framing": "centre"},
    }
    cfg = Config.parse(NO_TRAINING | values)
    cfg.input_view.normalise((), (), cfg.data.channels)
    return cfg


def network_of(checkpoint: Checkpoint, cfg: Config) -> nn.Module:
    """The backbone, or of one of our blocks all that its run would use."""
    if _block_config(checkpoint) and checkpoint.prefix is None:
        return network_in(checkpoint.content, checkpoint.path, cfg)
    return checkpoint.backbone(replace(Architecture.of(cfg), small_sizes=()))


def _block_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """The sections that say how a block is used, if our own data pipeline has fed it."""
    entry = checkpoint.content.get(CHECKPOINT_KEY)
    if not entry or "format_version" not in entry["config"]:
        return None
    check_format(entry["format_version"], checkpoint.path)
    stored = migrate_config(entry["config"])
    sections = ("method", "augmentations", "teacher", "evaluation")
    data = {key: value for key, value in stored["data"].items() if key in Data.model_fields}
    return {key: stored[key] for key in sections if key in stored} | {"data": data}


def _completed(
    recorded: dict[str, Any], asked: dict[str, Any], section: str, checkpoint: Checkpoint
) -> dict[str, Any]:
    """The recorded values, and the asked ones where there are none."""
    is_described = bool(checkpoint.provenance.name)
    values = dict(recorded)
    for key, value in asked.items():
        if not recorded[key] and not (key == "kwargs" and is_described):
            values[key] = value
        elif recorded[key] != (tuple(value) if isinstance(value, list) else value):
            log.warning(
                "%s keeps its own %s.%s, %s, which it or a JSON file beside it shows.",
                *(checkpoint.path, section, key, recorded[key]),
            )
    return values


def _check_complete(checkpoint: Checkpoint, backbone: dict[str, Any], view: dict[str, Any]) -> None:
    known = {f"backbone.{key}": value for key, value in backbone.items()}
    known |= {f"augmentations.0.{key}": value for key, value in view.items()}
    if not (missing := [key for key in EXAMPLES if known[key] in (None, "", ())]):
        return
    words = shlex.join(f"{key}={EXAMPLES[key]}" for key in missing)
    lines = [
        f"{checkpoint.path} does not say how its backbone was built and fed, and no args.json "
        "beside it does. Add these keys, with the values that it was trained with:",
        f"  {words}",
    ]
    raise InputError("\n".join([*lines, STEMS] if "backbone.stem" in missing else lines))

"""A run that holds a pretrained network, as it is or with descriptors. It takes no trainer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from guess_solo.classify.adapt.options import values_for
from guess_solo.config.data import Data
from guess_solo.config.fingerprint import changed_values, fingerprint
from guess_solo.config.overrides import key_of
from guess_solo.config.schema import CHECKPOINT_KEY, DESCRIBED, FORMAT_VERSION, Config
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.runs.checkpoints import backbone_in, write_plain
from guess_solo.runs.folder import Run
from guess_solo.runs.input_sizes import check_sizes
from guess_solo.runs.networks import DESCRIPTORS_KEY
from guess_solo.runs.pretrained import named_statistics, own_provenance, starting_weights


def frozen_config(
    run: Run, data: Data, method: str, network: str, size: int, overrides: Sequence[str] = ()
) -> Config:
    """The config of a `FROZEN` or `DESCRIBED` run of `network`, as `NAME[=FILE]`."""
    more = {"method": method, "max_epochs": 0, "teacher": {"networks": [], "size": None}}
    more |= {"evaluation": {"classifier": "auto"}}
    cfg = Config.parse(values_for(run, data, network, size, more, overrides))
    cfg.data, cfg.method_kwargs = cfg.data.holding(data.given), {}
    cfg.backbone.stem = cfg.backbone.stem if cfg.backbone.checkpoint else "standard"
    cfg.settle()
    if any(key_of(item).endswith(("crop_size", "backbone.name")) for item in overrides):
        check_sizes(cfg)
    view = cfg.augmentations[0]
    mean, std = named_statistics(cfg.backbone.name, own_provenance(network))
    mean, std = _for_channels(mean, data.channels), _for_channels(std, data.channels)
    if data.bands and data.bands.mean and data.bands.std:
        mean, std = data.bands.mean, data.bands.std
    view.normalise(mean, std, data.channels)
    return cfg


def _for_channels(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    """A value for each channel. If the network has another number of them, all get the mean."""
    return values if len(values) == channels else (sum(values) / len(values),) * channels


def store_frozen(cfg: Config, describe: Callable[[nn.Module], nn.Module]) -> None:
    """Write the run. If it is there, take the keys that may change and refuse the others.

    `describe` fits the descriptors, where the run has them. It may change the precision in `cfg`.
    """
    run = Run.of(cfg)
    if cfg.ensemble.size > 1 and cfg.method == DESCRIBED:
        log.info("Nothing is trained, so all blocks would be alike. The run has one.")
        cfg.ensemble.size = 1
    if cfg.ensemble.size > 1:
        raise InputError("With --minutes 0 nothing is trained, so ensemble.size must be 1.")
    if run.is_started():
        return _update(run, cfg)
    weights = starting_weights(cfg)
    entry = {"format_version": FORMAT_VERSION, "config": cfg.model_dump(mode="json")}
    checkpoint: dict[str, Any] = {
        "state_dict": {f"backbone.{key}": value for key, value in weights.items()},
        "global_step": 0,
        CHECKPOINT_KEY: entry | {"finished": True},
    }
    if cfg.method == DESCRIBED:
        fitted = describe(backbone_in(checkpoint, run.checkpoint_path(0))).state_dict()
        checkpoint[DESCRIPTORS_KEY] = {
            k: v for k, v in fitted.items() if not k.startswith("network.")
        }
        checkpoint[CHECKPOINT_KEY]["config"] = cfg.model_dump(mode="json")
    with run.locked([0]):
        run.write_config(cfg)
        write_plain(checkpoint, run.checkpoint_path(0))


def _update(run: Run, cfg: Config) -> None:
    stored = run.read_config()
    moved = [Path(run.move().of(str(place))) for place in stored.data.train_places]
    if moved == cfg.data.train_places:  # This is a copy of the project.
        stored.data.train_path = cfg.data.train_path
    if changes := changed_values(fingerprint(stored), fingerprint(cfg)):
        raise InputError(
            f"{run.path} was adapted otherwise ({changes}). Name another --out, or undo the change."
        )
    if cfg.model_dump() != stored.model_dump():
        run.write_config(cfg)

"""Training, for use from Python."""

import sys
from collections.abc import Sequence

from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import Model
from guess_solo.config.compose import Recipe
from guess_solo.config.data import table_overrides
from guess_solo.config.hardware import count_devices
from guess_solo.config.overrides import listed
from guess_solo.config.schema import Config
from guess_solo.data.sources.given import Images, Place, named_data
from guess_solo.data.splits import ask_about_labels, named_splits
from guess_solo.errors import InputError
from guess_solo.messages import print_messages_unless_handled
from guess_solo.solo.lightning import pl, quieten
from guess_solo.training import block, ensemble
from guess_solo.training.configuring import load_config
from guess_solo.training.images import load_images


def pretrain(
    config: Recipe,
    overrides: Sequence[str] = (),
    images: Images | None = None,
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    image_root: Place | None = None,
) -> Model:
    """Start or continue a run, as `guess-solo pretrain` does.

    Args:
        config: A recipe's name, a YAML file or a dict.
        overrides: Config keys, as `key=value` strings.
        images: In place of the config's: a folder, a table, arrays, a Dataset or a Source.
        path_column, label_column, image_root: What a table means, as for `Model.fit`.

    Returns:
        The run, as `load` would give it.
    """
    print_messages_unless_handled()
    quieten()
    overrides = [*listed(overrides), *table_overrides(path_column, label_column, image_root)]
    cfg = _config(config, overrides, images)
    if not cfg.checkpoint.enabled:
        raise InputError("pretrain returns the stored run, so checkpoint.enabled must be true.")
    if count_devices(cfg) > 1 and hasattr(sys, "ps1"):
        raise InputError("Several devices need a script or the command. Here, set devices=1.")
    for_use = [
        f"accelerator={cfg.accelerator}",
        f"ensemble.size={cfg.ensemble.size}",
        f"data.unreadable={cfg.data.unreadable}",
    ]
    return Model(LoadedRun(ensemble.pretrain(cfg), for_use, cfg.data if cfg.data.given else None))


def prepare(
    config: Recipe, overrides: Sequence[str] = (), images: Images | None = None
) -> tuple[pl.LightningModule, pl.LightningDataModule]:
    """Set up a new block for your own Lightning `Trainer`. Nothing is written.

    Args:
        config: A recipe's name, a YAML file or a dict.
        overrides: Config keys, as `key=value` strings.
        images: In place of the config's: a folder, a table, arrays, a Dataset or a Source.

    Returns:
        The method and its data module.
    """
    cfg = _config(config, overrides, images)
    named = named_splits(cfg.data)
    ask_about_labels(named[0], cfg.data)
    return block.prepare_block(cfg, 0, load_images(cfg, named))


def _config(config: Recipe, overrides: Sequence[str], images: Images | None) -> Config:
    data = None if images is None else named_data(images, overrides=listed(overrides))
    return load_config(config, overrides, data)

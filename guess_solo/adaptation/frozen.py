"""A run that holds a pretrained network as it is. It takes no trainer."""

from guess_solo.adaptation.wish import Survey, Wish, values_for
from guess_solo.config.data import Data
from guess_solo.config.schema import FROZEN, Config
from guess_solo.config.stored import CHECKPOINT_KEY, FORMAT_VERSION
from guess_solo.models.backbones import pretrained_settings
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import timm_weights
from guess_solo.solo.backbones import Architecture


def frozen_config(run: Run, data: Data, wish: Wish, survey: Survey) -> Config:
    more = {"method": FROZEN, "max_epochs": 0, "teacher": {"networks": [], "size": None}}
    network, size = wish.student or wish.backbone, wish.size or survey.frozen_size
    cfg = Config.parse(values_for(run, data, network, size, more, wish.overrides))
    cfg.data, cfg.method_kwargs, cfg.backbone.stem = cfg.data.holding(data.given), {}, "standard"
    settings, view = pretrained_settings(cfg.backbone.name), cfg.augmentations[0]
    view.mean, view.std = (
        own if len(own) == data.channels else (sum(own) / len(own),) * data.channels
        for own in (settings.mean, settings.std)
    )
    if data.bands and data.bands.mean and data.bands.std:
        view.mean, view.std = data.bands.mean, data.bands.std
    return cfg


def store_frozen(cfg: Config) -> None:
    run, weights = Run.of(cfg), timm_weights(Architecture.of(cfg), cfg.backbone.weights)
    entry = {"format_version": FORMAT_VERSION, "config": cfg.model_dump(mode="json")}
    checkpoint = {
        "state_dict": {f"backbone.{key}": value for key, value in weights.items()},
        "global_step": 0,
        CHECKPOINT_KEY: entry | {"finished": True},
    }
    with run.locked([0]):
        run.write_config(cfg)
        write_plain(checkpoint, run.checkpoint_path(0))

"""The weights that a backbone starts from, if they are not random."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from guess_solo.config.schema import Config
from guess_solo.config.stored import CHECKPOINT_KEY
from guess_solo.errors import InputError
from guess_solo.models.backbones import RESNETS, Stem, pretrained_settings
from guess_solo.runs.checkpoints import load_exactly, read_foreign_checkpoint, weights_under
from guess_solo.solo.backbones import Architecture


def start_from_pretrained(cfg: Config, *backbones: nn.Module) -> None:
    name, path = cfg.backbone.name, cfg.backbone.checkpoint
    if path or cfg.backbone.pretrained:
        weights = _solo_learn_weights(Path(path))[0] if path else _timm_weights(cfg)
        for backbone in backbones:
            load_exactly(backbone, weights, f"{path or 'timm'}'s weights do not fit {name}")


def untrained_backbone(cfg: Config) -> nn.Module:
    """The weights that block 0 started from."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(cfg.seed)
        backbone = Architecture.of(cfg).build()
    start_from_pretrained(cfg, backbone)
    return backbone


def stem_of(path: Path) -> Stem:
    """The weights fit a small stem of either padding, but only one gives the same features."""
    weights, checkpoint = _solo_learn_weights(path)
    if own := checkpoint.get(CHECKPOINT_KEY, {}).get("config", {}).get("backbone", {}).get("stem"):
        return own
    is_small = "conv1.weight" in weights and weights["conv1.weight"].shape[-1] == 3
    return "solo" if is_small else "standard"


def _solo_learn_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    checkpoint = read_foreign_checkpoint(path)
    for prefix in ("backbone.", "encoder."):  # Main's name, and the release's.
        if weights := weights_under(prefix, checkpoint):
            return weights, checkpoint
    raise InputError(f"{path} is not a solo-learn checkpoint: it has no backbone.* weights.")


def _timm_weights(cfg: Config) -> dict[str, Tensor]:
    import timm

    name = cfg.backbone.name
    pretrained_settings(name)  # Refuses a name that has none.
    try:
        with torch.random.fork_rng(devices=[]):
            if name in RESNETS:  # timm's have the keys and the layers of torchvision's.
                channels = cfg.data.channels
                return timm.create_model(name, True, num_classes=0, in_chans=channels).state_dict()
            return Architecture.of(cfg).build(pretrained=True).state_dict()
    except Exception as error:  # The hub's client has many kinds.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot get timm's weights for {name}: {reason}") from error

"""A block of an ensemble, as the ordinary solo-learn run that it is."""

import numpy as np
from omegaconf import DictConfig

from guess_solo.runs.schema import Config


def block_seed(seed: int, block: int) -> int:
    """Block 0 takes the run's seed. The rest are hashed, so that two seeds share no block."""
    return int(np.random.SeedSequence([seed, block]).generate_state(1)[0]) if block else seed


def stream_seeds(cfg: Config, block: int) -> list[int]:
    """The seeds of the streams of views that a block trains on."""
    owners = range(cfg.ensemble.size) if cfg.ensemble.shared_views else [block]
    return [block_seed(cfg.seed, owner) for owner in owners]


def block_config(
    cfg: Config, block: int, num_classes: int, whole_batch: int, num_orbits: int = 1
) -> DictConfig:
    """The config as solo-learn's `parse_cfg` would hand it to a method's constructor."""
    solo = DictConfig(cfg.model_dump(mode="json"))
    solo.seed = block_seed(cfg.seed, block)
    solo.optimizer.lr *= whole_batch / 256
    solo.optimizer.classifier_lr *= whole_batch / 256

    size = cfg.augmentations[0].crop_size
    solo.data.num_classes = max(1, num_classes)
    solo.data.num_orbits = num_orbits
    solo.data.num_large_crops = sum(v.num_crops for v in cfg.augmentations if v.crop_size == size)
    solo.data.num_small_crops = sum(v.num_crops for v in cfg.augmentations if v.crop_size != size)
    return solo

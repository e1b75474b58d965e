"""The seeds of an ensemble's blocks."""

import numpy as np

from guess_solo.config.schema import Config


def block_seed(seed: int, block: int) -> int:
    """Block 0 takes the run's seed. The rest are hashed, so that two seeds share no block."""
    return int(np.random.SeedSequence([seed, block]).generate_state(1)[0]) if block else seed


def stream_seeds(cfg: Config, block: int) -> list[int]:
    """The seeds of the streams of views that a block trains on."""
    owners = range(cfg.ensemble.size) if cfg.ensemble.shared_views else [block]
    return [block_seed(cfg.seed, owner) for owner in owners]

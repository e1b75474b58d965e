"""A new source of images: waves in two channels, drawn when they are asked for.

guess_solo.pretrain("demo", ["name=mine"], images=Waves())
"""

import numpy as np

from guess_solo.data import Source


class Waves(Source):
    channels = 2

    def __len__(self) -> int:
        return 600

    def image(self, index: int) -> np.ndarray:
        rng, (y, x) = np.random.default_rng(index), np.mgrid[:16, :16]
        angle = index % 4 * np.pi / 4
        phase = rng.uniform(0.6, 1.2) * (x * np.cos(angle) + y * np.sin(angle)) + rng.uniform(0, 7)
        waves = np.stack([np.sin(phase), np.cos(phase)], axis=2)
        return (0.5 + 0.1 * waves + rng.normal(0, 0.2, waves.shape)).clip(0, 1)

    def label(self, index: int) -> str:
        return f"{index % 4 * 45} degrees"

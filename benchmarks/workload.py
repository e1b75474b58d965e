"""The configs and the generated images that all contenders share."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from guess_solo.config.hardware import choose_device
from guess_solo.config.schema import Config
from guess_solo.data import Source
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.memory import Pixels
from guess_solo.data.table import Table
from guess_solo.training.configuring import load_config

CLASSES = [str(label) for label in range(10)]


def config(*overrides: str, recipe: str = "barlow_twins") -> Config:
    """One epoch of a recipe, with no checkpoint and no autoencoder pretraining."""
    own = ["method_kwargs.ae_pretrain_epochs=0"] if recipe.startswith("guess") else []
    quiet = ["checkpoint.enabled=false", "enable_progress_bar=false", "data.num_workers=0"]
    return load_config(recipe, ["max_epochs=1", *quiet, *own, *overrides])


def device() -> torch.device:
    return choose_device(config())


def small_images(count: int) -> ImageSet:
    """Noise of CIFAR's shape, in memory."""
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    return _labelled(Pixels(pixels))


def photos(folder: Path, count: int, size: tuple[int, int]) -> ImageSet:
    """One JPEG of smoothed noise, listed `count` times and decoded anew for each."""
    noise = np.random.default_rng(0).integers(256, size=(size[1] // 8, size[0] // 8, 3))
    Image.fromarray(noise.astype(np.uint8)).resize(size).save(folder / "photo.jpg", quality=90)
    return _labelled(Table.of_files([str(folder / "photo.jpg")] * count))


def mixed_photos(folder: Path, count: int) -> ImageSet:
    """Of ImageNet's usual sizes, in turn."""
    files: list[str] = []
    for size in [(500, 375), (375, 500), (500, 333), (500, 400)]:
        (own := folder / str(size)).mkdir()
        files += photos(own, 1, size).names()
    return _labelled(Table.of_files((files * count)[:count]))


def _labelled(source: Source) -> ImageSet:
    rows = np.arange(len(source))
    return ImageSet(source, rows, rows % len(CLASSES), CLASSES)

"""The data sets that are known by name."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from guess_solo.config.data import Data
from guess_solo.data.finding import SUFFIXES
from guess_solo.data.sources.memory import Pixels
from guess_solo.errors import InputError


class Download(NamedTuple):
    reader: str
    """torchvision's class."""
    folder: str
    """Where its files lie, below `data.train_path`."""


DOWNLOADS = {
    "cifar10": Download("CIFAR10", "cifar-10-batches-py"),
    "cifar100": Download("CIFAR100", "cifar-100-python"),
    "fashion_mnist": Download("FashionMNIST", "FashionMNIST/raw"),
}
TRAINING_IMAGES = {
    "cifar10": 50_000,
    "cifar100": 50_000,
    "digits": 1200,
    "fashion_mnist": 60_000,
    "imagenet": 1_281_167,
    "imagenet100": 126_689,
    "tiny_imagenet": 100_000,
}
INSTRUCTIONS = {
    "tiny_imagenet": "Download http://cs231n.stanford.edu/tiny-imagenet-200.zip and unpack it. "
    "Its train and val folders are read as they are.",
    "imagenet": "Get ILSVRC 2012 from https://image-net.org, and sort both train and val into "
    "one folder a class.",
    "imagenet100": "Cut it from ImageNet with solo-learn's scripts/utils/make_imagenet100.py, "
    "which leaves train and val with one folder a class.",
}


class Published(Pixels):
    def __init__(self, pixels: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> None:
        super().__init__(pixels if pixels.ndim == 4 else np.stack([pixels] * 3, axis=-1))
        self.labels, self.classes = labels, classes

    def label(self, index: int) -> str:
        return self.classes[self.labels[index]]  # type: ignore[index]


def is_download(data: Data) -> bool:
    """Whether the data would have to be downloaded first."""
    download = DOWNLOADS.get(data.dataset)
    return download is not None and not (data.train_places[0] / download.folder).is_dir()


def download(name: str, root: Path, train: bool) -> Published:
    from torchvision import datasets

    reader, folder = getattr(datasets, DOWNLOADS[name].reader), DOWNLOADS[name].folder
    url = getattr(reader, "url", None) or reader.mirrors[0]
    # Other data sets may lie further down, but a class folder's images do not.
    near = (path for pattern in ("*", "*/*") for path in root.glob(pattern))
    is_present = (root / folder).is_dir()
    if root.is_file() or (not is_present and any(p.suffix.lower() in SUFFIXES for p in near)):
        raise InputError(
            f"data.dataset is {name}, but {root} holds or lists image files. "
            f"Set data.dataset=custom to use those, or name another folder for {name}."
        )
    try:
        read = reader(root, train=train, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot get {name} ({error}). Download it from {url} and unpack it, so that its "
            f"files lie in {root / folder}."
        ) from error
    return Published(np.asarray(read.data), np.asarray(read.targets), read.classes)


@functools.cache
def digits(train: bool) -> Published:
    """scikit-learn's 1,797 digits of 8 x 8 pixels. The last 597 are held out."""
    from sklearn.datasets import load_digits

    read, rows = load_digits(), slice(1200) if train else slice(1200, None)
    grey = (read.images * 255 / 16).round().astype(np.uint8)
    return Published(grey[rows], read.target[rows], list("0123456789"))

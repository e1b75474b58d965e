"""Turns the `data` section into labelled images."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torchvision
from PIL import Image

from guess_solo.data.images import find_images, read_image
from guess_solo.data.options import Data
from guess_solo.errors import InputError

UNLABELLED = -1


@dataclass(frozen=True)
class ImageSet:
    """Images, as file paths or as N x H x W x 3 bytes, and their indices into `classes`."""

    images: np.ndarray
    labels: np.ndarray
    classes: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        image = self.images[index]
        picture = read_image(Path(image)) if isinstance(image, str) else Image.fromarray(image)
        return picture, int(self.labels[index])

    def select(self, rows: np.ndarray | slice) -> Self:
        return replace(self, images=self.images[rows], labels=self.labels[rows])

    def labelled(self) -> Self:
        return self.select(self.labels != UNLABELLED)

    def sample(self, fraction: float) -> Self:
        """The same random share of every class, on every call."""
        rng, rows = np.random.default_rng(0), []
        for label in np.unique(self.labels):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            rows.append(members[: max(1, round(fraction * len(members)))])
        return self.select(np.sort(np.concatenate(rows)))


def load_splits(data: Data) -> tuple[ImageSet, ImageSet | None]:
    """The training images and, if the config names any, the held-out ones."""
    if data.dataset == "digits":
        return _digits()
    root = Path(data.train_path or "")
    if data.dataset != "custom":
        val_root = Path(data.val_path or root)
        return _cifar(data.dataset, root, train=True), _cifar(data.dataset, val_root, train=False)
    train = _folder(root, classes=None)
    return train, _folder(Path(data.val_path), train.classes) if data.val_path else None


def _folder(root: Path, classes: list[str] | None) -> ImageSet:
    """Each top-level folder is a class, matched by name to any given `classes`."""
    files = find_images(root)
    if not files:
        raise InputError(f"There are no images in {root}.")
    folders = [file.partition("/")[0] if "/" in file else None for file in files]
    found = sorted({folder for folder in folders if folder})
    if classes is None:
        classes = found
    elif not found:
        raise InputError(f"The held-out images in {root} must be in one folder a class.")
    elif unknown := sorted(set(found) - set(classes)):
        raise InputError(f"{root} has classes that the training set lacks: {', '.join(unknown)}.")

    index = {name: label for label, name in enumerate(classes)}
    labels = np.array([index[folder] if folder else UNLABELLED for folder in folders])
    return ImageSet(np.array([f"{root}/{file}" for file in files], dtype=object), labels, classes)


def _cifar(name: str, root: Path, train: bool) -> ImageSet:
    source = {"cifar10": torchvision.datasets.CIFAR10, "cifar100": torchvision.datasets.CIFAR100}
    is_present = (root / source[name].base_folder).is_dir()
    if not is_present and root.is_dir() and find_images(root):
        raise InputError(
            f"data.dataset is {name}, but {root} holds image files. "
            f"Set data.dataset=custom to use those, or name another folder for {name}."
        )
    try:
        cifar = source[name](root, train=train, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot get {name} ({error}). Download {source[name].url} and unpack it in {root}."
        ) from error
    return ImageSet(cifar.data, np.array(cifar.targets), cifar.classes)


def _digits() -> tuple[ImageSet, ImageSet]:
    """scikit-learn's 1,797 digits of 8 x 8 pixels. The last 597 are held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = (digits.images * 255 / 16).round().astype(np.uint8)
    images = ImageSet(np.stack([grey] * 3, axis=-1), digits.target, list("0123456789"))
    return images.select(slice(1200)), images.select(slice(1200, None))

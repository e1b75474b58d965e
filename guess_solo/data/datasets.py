"""Turns the `data` section into labelled images."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import torchvision

from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.images import SUFFIXES, find_images
from guess_solo.data.listing import class_name, read_labels, read_paths
from guess_solo.data.options import Data
from guess_solo.errors import InputError

HELD_OUT_FOLDERS = ("val", "valid", "validation", "test")
HELD_OUT_SHARE = 0.2
UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
CIFARS = {"cifar10": torchvision.datasets.CIFAR10, "cifar100": torchvision.datasets.CIFAR100}
SOURCES = {
    "tiny_imagenet": "Download http://cs231n.stanford.edu/tiny-imagenet-200.zip and unpack it. "
    "Its train and val folders are read as they are.",
    "imagenet": "Get ILSVRC 2012 from https://image-net.org, and sort both train and val into "
    "one folder a class.",
    "imagenet100": "Cut it from ImageNet with solo-learn's scripts/utils/make_imagenet100.py, "
    "which leaves train and val with one folder a class.",
}


def load_splits(data: Data) -> tuple[ImageSet, ImageSet | None]:
    """The training images and, if the config names any, the held-out ones."""
    try:
        train, held_out = _own_splits(data)
    except InputError as error:
        if data.dataset not in SOURCES:
            raise
        raise InputError(f"{error} {SOURCES[data.dataset]}") from error
    return train.split(data.val_fraction) if data.val_fraction else (train, held_out)


def is_download(data: Data) -> bool:
    """Whether `load_splits` would have to download the data first."""
    cifar = CIFARS.get(data.dataset)
    return cifar is not None and not Path(data.train_path or "", cifar.base_folder).is_dir()


def _own_splits(data: Data) -> tuple[ImageSet, ImageSet | None]:
    if data.dataset == "digits":
        return _digits()
    root = Path(data.train_path or "")
    if data.dataset in CIFARS:
        val_root = Path(data.val_path or root)
        return _cifar(data.dataset, root, train=True), _cifar(data.dataset, val_root, train=False)
    train = replace(load_images_at(root), centre=data.centre)
    if not data.val_path:
        return train, None
    return train, replace(load_images_at(Path(data.val_path), train.classes), centre=data.centre)


def own_data(source: Path) -> Data:
    """A CSV, or class folders that lie in `source` or in its train and held-out folders."""
    inside = {path.name.lower(): str(path) for path in source.glob("*") if path.is_dir()}
    held_out = [inside[name] for name in HELD_OUT_FOLDERS if name in inside and "train" in inside]
    paths = {"train_path": inside.get("train", str(source)), "val_path": next(iter(held_out), None)}
    return Data.parse({"dataset": "custom", **paths})


def list_images(source: Path) -> list[str]:
    """The absolute paths in a folder or a CSV, or that of one picture."""
    if source.is_dir():
        return [f"{source.absolute()}/{file}" for file in find_images(source)]
    return [str(source.absolute())] if _is_picture(source) else read_paths(source)


def load_images_at(source: Path, classes: list[str] | None = None) -> ImageSet:
    """The images of a folder or a CSV, whose classes are matched by name to any given `classes`."""
    names = _labels_in(source)
    found = sorted({name for name in names.values() if name})
    if classes is None:
        classes = found
    elif not found:
        raise InputError(f"The held-out images in {source} need labels, or one folder a class.")
    elif unknown := sorted(set(found) - set(classes)):
        raise InputError(f"{source} has classes that the training set lacks: {', '.join(unknown)}.")

    index = {name: label for label, name in enumerate(classes)}
    labels = np.array([index[name] if name else UNLABELLED for name in names.values()])
    return ImageSet(np.array(list(names), dtype=object), labels, classes)


def _is_picture(file: Path) -> bool:
    if not file.is_file():
        raise InputError(f"There is no folder or file {file}.")
    return file.suffix.lower() in SUFFIXES


def _labels_in(source: Path) -> dict[str, str | None]:
    if source.is_dir():
        files = find_images(source)
        paths = (f"{source}/{file}" for file in files)
        return dict(zip(paths, _class_names(source, files), strict=True))
    if _is_picture(source):
        raise InputError(f"{source} is one picture. Name a folder or a CSV.")
    return read_labels(source)


def _class_names(root: Path, files: list[str]) -> list[str | None]:
    """Each file's top-level folder, or what Tiny ImageNet's list of labels says of it."""
    listing = root / "val_annotations.txt"
    if not listing.is_file():
        names = (class_name(file.partition("/")[0]) if "/" in file else "" for file in files)
        return [None if name.lower() in ("", *UNLABELLED_FOLDERS) else name for name in names]
    lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    labels = {row[0]: row[1] for row in map(str.split, lines) if len(row) > 1}
    try:
        return [labels[PurePosixPath(file).name] for file in files]
    except KeyError as error:
        raise InputError(f"{listing} gives no class for {error.args[0]}.") from None


def _cifar(name: str, root: Path, train: bool) -> ImageSet:
    is_present = (root / CIFARS[name].base_folder).is_dir()
    # Other data sets may lie further down, but a class folder's images do not.
    near = (path for pattern in ("*", "*/*") for path in root.glob(pattern))
    if root.is_file() or (not is_present and any(p.suffix.lower() in SUFFIXES for p in near)):
        raise InputError(
            f"data.dataset is {name}, but {root} holds or lists image files. "
            f"Set data.dataset=custom to use those, or name another folder for {name}."
        )
    try:
        cifar = CIFARS[name](root, train=train, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot get {name} ({error}). Download {CIFARS[name].url} and unpack it in {root}."
        ) from error
    return ImageSet(cifar.data, np.array(cifar.targets), cifar.classes)


def _digits() -> tuple[ImageSet, ImageSet]:
    """scikit-learn's 1,797 digits of 8 x 8 pixels. The last 597 are held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = (digits.images * 255 / 16).round().astype(np.uint8)
    images = ImageSet(np.stack([grey] * 3, axis=-1), digits.target, list("0123456789"))
    return images.select(slice(1200)), images.select(slice(1200, None))

"""Turns the `data` section into labelled images."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100, FashionMNIST

from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.images import SUFFIXES, find_images
from guess_solo.data.listing import LABEL_TITLES, Listing, class_name
from guess_solo.data.options import Data
from guess_solo.data.orbits import (
    ORBIT_TITLES,
    Member,
    classes_by_orbit,
    members_in_folders,
    members_in_listing,
)
from guess_solo.data.overlap import shared_orbits
from guess_solo.errors import InputError


class Download(NamedTuple):
    reader: Any
    folder: str
    """Where its files lie, below `data.train_path`."""
    url: str


HELD_OUT_FOLDERS = ("val", "valid", "validation", "test")
HELD_OUT_SHARE = 0.2
UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
DOWNLOADS = {
    "cifar10": Download(CIFAR10, CIFAR10.base_folder, CIFAR10.url),
    "cifar100": Download(CIFAR100, CIFAR100.base_folder, CIFAR100.url),
    "fashion_mnist": Download(FashionMNIST, "FashionMNIST/raw", FashionMNIST.mirrors[0]),
}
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
    download = DOWNLOADS.get(data.dataset)
    return download is not None and not Path(data.train_path or "", download.folder).is_dir()


def _own_splits(data: Data) -> tuple[ImageSet, ImageSet | None]:
    if data.dataset == "digits":
        return _digits()
    root = Path(data.train_path or "")
    if data.dataset in DOWNLOADS:
        val_root = Path(data.val_path or root)
        return _download(data.dataset, root, True), _download(data.dataset, val_root, False)
    has_orbits = data.orbits == "files"
    train = replace(load_images_at(root, None, has_orbits), centre=data.centre)
    if not data.val_path:
        return train, None
    if has_orbits and train.classes:  # Held-out orbits may show other people or things.
        theirs = load_images_at(Path(data.val_path), None, has_orbits).classes
        train = replace(train, classes=list(dict.fromkeys([*train.classes, *theirs])))
    held_out = load_images_at(Path(data.val_path), train.classes, has_orbits)
    if shared := shared_orbits(train, held_out):
        raise InputError(
            f"{root} and {data.val_path} share {shared}. Keep each orbit in one split, or rename "
            "those that only share a name."
        )
    return train, replace(held_out, centre=data.centre)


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
    return [str(source.absolute())] if _is_picture(source) else Listing(source).paths()


def load_images_at(
    source: Path, classes: list[str] | None = None, has_orbits: bool = False
) -> ImageSet:
    """The images of a folder or a CSV, whose classes are matched by name to any given `classes`."""
    names, members = (_in_folder if source.is_dir() else _in_listing)(source, has_orbits)
    if members:
        names = classes_by_orbit(members, names, source)
    found = sorted({name for name in names.values() if name})
    if classes is None:
        classes = found
    elif not found:
        raise InputError(f"The held-out images in {source} need labels, or one folder a class.")
    elif unknown := sorted(set(found) - set(classes)):
        raise InputError(f"{source} has classes that the training set lacks: {', '.join(unknown)}.")

    index = {name: label for label, name in enumerate(classes)}
    labels = np.array([index[name] if name else UNLABELLED for name in names.values()])
    images = ImageSet(np.array(list(names), dtype=object), labels, classes)
    if not members:
        return images
    orbits, is_canonical = map(np.array, zip(*members.values(), strict=True))
    return replace(images, orbits=orbits, is_canonical=is_canonical)


def names_labelled_orbits(source: Path) -> bool:
    """Whether a CSV has a column of orbits, or a folder is laid out as CLASS/ORBIT/IMAGE."""
    if source.is_dir():
        return any(file.count("/") > 1 for file in find_images(source))
    return not _is_picture(source) and Listing(source).has(ORBIT_TITLES)


def _is_picture(file: Path) -> bool:
    if not file.is_file():
        raise InputError(f"There is no folder or file {file}.")
    return file.suffix.lower() in SUFFIXES


def _in_folder(root: Path, has_orbits: bool) -> tuple[dict[str, str | None], dict[str, Member]]:
    files = find_images(root)
    paths = (f"{root}/{file}" for file in files)
    if not has_orbits:
        return dict(zip(paths, _class_names(root, files), strict=True)), {}
    # An image's own folder is its orbit, so only one above that is a class.
    folders = [file.rpartition("/")[0] for file in files]
    names = dict(zip(paths, _class_names(root, folders), strict=True))
    return names, members_in_folders(root, files)


def _in_listing(file: Path, has_orbits: bool) -> tuple[dict[str, str | None], dict[str, Member]]:
    if _is_picture(file):
        raise InputError(f"{file} is one picture. Name a folder or a CSV.")
    listing = Listing(file)
    if not has_orbits:
        return listing.labels(), {}
    return listing.labels() if listing.has(LABEL_TITLES) else {}, members_in_listing(listing)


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


def _download(name: str, root: Path, train: bool) -> ImageSet:
    reader, folder, url = DOWNLOADS[name]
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
    return ImageSet(_in_colour(np.asarray(read.data)), np.asarray(read.targets), read.classes)


def _in_colour(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 4 else np.stack([pixels] * 3, axis=-1)


def _digits() -> tuple[ImageSet, ImageSet]:
    """scikit-learn's 1,797 digits of 8 x 8 pixels. The last 597 are held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = (digits.images * 255 / 16).round().astype(np.uint8)
    images = ImageSet(_in_colour(grey), digits.target, list("0123456789"))
    return images.select(slice(1200)), images.select(slice(1200, None))

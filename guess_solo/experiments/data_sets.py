"""The data sets that experiments run on: the paper's, and users' own folders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from guess_solo.config.data import TABLE_KEYS, Data, describe_places, resolved
from guess_solo.config.overrides import key_of
from guess_solo.data.image_set import classes_in
from guess_solo.data.measuring import with_bands
from guess_solo.data.sources.given import named_data
from guess_solo.data.sources.layouts import found_splits
from guess_solo.data.sources.places import names_labelled_orbits, read_places
from guess_solo.data.sources.published import DOWNLOADS, TRAINING_IMAGES
from guess_solo.data.splits import HELD_OUT_SHARE
from guess_solo.errors import InputError, suggest

SMALL_CROP = 18 / 32


@dataclass(frozen=True)
class Known:
    """What a plan needs of a data set before the data is there."""

    images: int
    sizes: tuple[int, int] = (32, 18)
    """The side of an ordinary view, and that of SwAV's small ones."""
    folder: str = ""
    is_large: bool = False
    """Whether the full protocol trains ResNet-50 on it."""
    views: tuple[str, ...] = ()


KNOWN = {
    "cifar10": Known(TRAINING_IMAGES["cifar10"]),
    "cifar100": Known(TRAINING_IMAGES["cifar100"]),
    "fashion_mnist": Known(TRAINING_IMAGES["fashion_mnist"], (28, 16)),
    "tiny_imagenet": Known(
        TRAINING_IMAGES["tiny_imagenet"], (64, 36), "tiny-imagenet-200", is_large=True
    ),
    "imagenet100": Known(TRAINING_IMAGES["imagenet100"], (224, 96), "imagenet100", is_large=True),
    "imagenet": Known(TRAINING_IMAGES["imagenet"], (224, 96), "imagenet", is_large=True),
    # A flip or a small crop would change a digit's class.
    "digits": Known(
        TRAINING_IMAGES["digits"],
        (16, 10),
        views=("horizontal_flip.prob=0", "rrc.crop_min_scale=0.6", "rrc.crop_max_scale=1"),
    ),
}


@dataclass(frozen=True, eq=False)
class DataSet:
    name: str
    data: Data
    known: Known

    def at_size(self, size: int | None) -> "DataSet":
        sizes = (size, max(4, round(size * SMALL_CROP))) if size else self.known.sizes
        return replace(self, known=replace(self.known, sizes=sizes))

    def validating(self, share: float) -> "DataSet":
        """A copy that is scored on a share of its training images, and never on held-out ones."""
        data = self.data
        aside = [*data.set_aside, *filter(None, [data.val_fraction])]
        changes = {"set_aside": aside, "val_fraction": share}
        return replace(self, data=data.model_copy(update=changes))

    def describe(self) -> str:
        data = self.data
        scored = describe_places(data.val_path)
        if data.val_fraction:
            scored = f"{data.val_fraction:.0%} of these, which are not trained on"
        aside = "".join(f", less a held-out {share:.0%}" for share in data.set_aside)
        return f"Training images: {data.place}{aside}. Scored on: {scored}."

    def in_orbits(self) -> "DataSet":
        is_own = not self.data.is_published
        has_some = is_own and names_labelled_orbits(self.data.train_places)
        orbits = "files" if has_some else "affine"
        return replace(self, data=self.data.model_copy(update={"orbits": orbits}))


def find_data_set(text: str, data_root: Path, overrides: Sequence[str] = ()) -> DataSet:
    """Read `NAME`, `NAME=FOLDER` or `FOLDER`. The paper's data sets need not be there yet."""
    name, _, place = text.partition("=")
    if name in KNOWN:
        known = KNOWN[name]
        folder = Path(place).expanduser() if place else data_root / known.folder
        return DataSet(name, _known_data(name, folder), known)
    folder = Path(resolved(text))
    if not folder.exists():
        raise InputError(
            f"{text} is neither a folder nor a known data set.{suggest(name, KNOWN)} "
            f"Known: {', '.join(KNOWN)}."
        )
    data = _own_data(folder, overrides)
    images = read_places(data.train_places, data.reading).for_training()
    if images.doubt:
        raise images.doubt
    if len(classes_in(images)) < 2:
        raise InputError(f"To be scored, {data.train_path} needs two class folders or more.")
    # A folder that is merely called cifar10 must not stand beside the paper's figures.
    label = f"{folder.name} (folder)" if folder.name in KNOWN else folder.name
    return DataSet(label, data, Known(len(images)))


def _known_data(name: str, folder: Path) -> Data:
    if name == "digits":
        return Data.parse({"dataset": name})
    if name not in DOWNLOADS:
        paths = {"train_path": str(folder / "train"), "val_path": str(folder / "val")}
        return Data.parse({"dataset": name, **paths})
    if (folder / "train").is_dir():
        return _own_data(folder)
    root = folder.parent if folder.name == Path(DOWNLOADS[name].folder).parts[0] else folder
    return Data.parse({"dataset": name, "train_path": str(root)})


def _own_data(source: Path, overrides: Sequence[str] = ()) -> Data:
    answers = [item for item in overrides if key_of(item).removeprefix("data.") in TABLE_KEYS]
    data = found_splits(named_data(source, overrides=answers))
    if all((source / f"{split}.csv").is_file() for split in ("train", "test")):
        tables = {"train_path": str(source / "train.csv"), "val_path": str(source / "test.csv")}
        data = data if data.val_path else data.model_copy(update=tables)
    data = data if data.val_path else data.model_copy(update={"val_fraction": HELD_OUT_SHARE})
    return with_bands(data)

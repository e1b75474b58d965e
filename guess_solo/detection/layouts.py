"""Finds a data set's annotations, and which of them are for training."""

import re
from pathlib import Path
from typing import NamedTuple

from guess_solo.detection.config import Format
from guess_solo.errors import InputError

VOC_LISTS = (("trainval", "test"), ("train", "val"), ("train", "test"))
HELD_OUT_NAMES = ("val", "valid", "validation", "test")


class Layout(NamedTuple):
    """Each path is a COCO file, a VOC list or a folder of VOC files."""

    format: Format
    train: list[Path]
    held_out: list[Path]


def find_layout(place: Path) -> Layout:
    if not place.exists():
        raise InputError(f"There is no folder or file {place}.")
    if place.is_file():
        if place.suffix.lower() == ".json":
            return Layout("coco", [place], [])
        if place.parent.parent.name != "ImageSets":
            raise InputError(f"{place} is neither a COCO file nor a list in VOC's ImageSets/Main.")
        return Layout("voc", [place], [])
    if layout := _voc(place / "VOCdevkit") or _voc(place) or _coco(place):
        return layout
    raise InputError(f"{place} holds neither VOC's XML files nor COCO's JSON files.")


def _voc(root: Path) -> Layout | None:
    years = [year for year in (root / "VOC2007", root / "VOC2012") if year.is_dir()]
    if len(years) == 2:
        lists = [year / "ImageSets/Main/trainval.txt" for year in years]
        test = lists[0].with_stem("test")
        for missing in (path for path in (*lists, test) if not path.is_file()):
            raise InputError(f"VOC07+12 needs {missing}. Unpack the archive that holds it.")
        return Layout("voc", lists, [test])
    root = years[0] if years else root
    if _visible(root, "Annotations/**/*.xml"):
        for names in VOC_LISTS:
            train, held_out = (root / f"ImageSets/Main/{name}.txt" for name in names)
            if all(path.is_file() and path.stat().st_size for path in (train, held_out)):
                return Layout("voc", [train], [held_out])
        return Layout("voc", [root], [])
    if _visible(root / "train", "**/*.xml"):
        folders = [root / name for name in HELD_OUT_NAMES if (root / name).is_dir()]
        return Layout("voc", [root / "train"], folders[:1])
    return Layout("voc", [root], []) if _visible(root, "*.xml") else None


def _coco(root: Path) -> Layout | None:
    files = _visible(root, "*.json") + _visible(root, "*/*.json")
    files = [file for file in files if file.name.startswith("instances")] or files
    if len(files) < 2:
        return Layout("coco", files, []) if files else None

    def named(word: str) -> list[Path]:
        return [f for f in files if word in re.findall("[a-z]+", str(f.relative_to(root)).lower())]

    train, held_out = named("train"), next(filter(None, map(named, HELD_OUT_NAMES)), [])
    if len(train) != 1 or len(held_out) != 1:
        some = ", ".join(str(file.relative_to(root)) for file in files[:6])
        raise InputError(
            f"In {root}, which of these is to train on, and which to score on: {some}? "
            "Name them with --data and data.val_path."
        )
    return Layout("coco", train, held_out)


def _visible(root: Path, pattern: str) -> list[Path]:
    return sorted(path for path in root.glob(pattern) if not path.name.startswith("."))

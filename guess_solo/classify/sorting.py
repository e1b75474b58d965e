"""Puts a link to each image in a folder of its class."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from guess_solo.classify.naming import Names, check_outside, safe_name, stem_for
from guess_solo.classify.results import Predictions
from guess_solo.data.archives import open_file
from guess_solo.data.boxes import name_of
from guess_solo.data.classes import classes_of
from guess_solo.data.cropping import read_raw_box
from guess_solo.data.finding import is_clutter
from guess_solo.data.image_set import ImageSet
from guess_solo.data.labels import UNFAMILIAR, UNSURE
from guess_solo.data.pictures import Picture
from guess_solo.data.raw import Raw
from guess_solo.errors import InputError
from guess_solo.messages import with_progress
from guess_solo.reports.pictures import as_rgb
from guess_solo.runs.files import check_writable

SURE = 0.8
"""The confidence below which an answer is unsure, unless a bound on the error decides."""


def check_sorting(folder: Path, images: ImageSet, inputs: Sequence[Path]) -> None:
    """Refuse a folder before any work. It must be empty, or an image could be in two classes."""
    if not images.has_files:
        raise InputError("Only files can be sorted into folders, and these images are in memory.")
    check_outside(folder, inputs, "--sort-into")
    check_writable(folder / UNSURE / "image")
    if folder.is_dir() and not all(is_clutter(path.name) for path in folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new or empty folder as --sort-into.")


def sort_files(result: Predictions, images: ImageSet, folder: Path) -> None:
    """Link each image into the folder of each of its classes. A label overrules an answer.

    A box has no file to link to, so it is cut out of the `images`.
    """
    names, indices = Names(), {name: index for index, name in enumerate(images.names())}
    unsure, unfamiliar = names.new(UNSURE), names.new(UNFAMILIAR)
    folders = {name: names.new(safe_name(name)) for name in result.classes.tolist()}
    is_sure = result.confidence >= SURE if result.accepted is None else result.accepted
    sources = zip(map(Path, result.paths), result.boxes, strict=True)
    for row, (path, box) in enumerate(with_progress(sources, "Sorting", len(is_sure))):
        label = "" if result.labels is None else str(result.labels[row])
        answer = label or str(result.vote[row])
        if not label and result.unfamiliar[row]:
            places = [unfamiliar]
        elif not label and not is_sure[row]:
            places = [unsure]
        elif answer in folders:
            places = [folders[answer]]
        else:
            places = [folders[name] for name in classes_of(answer)]
        for place in places:
            stem = Path(place, stem_for(path, box))
            if box and images.bands:
                _save_raw(
                    read_raw_box(str(path), box, images.bands), folder / names.new(stem, ".tif")
                )
            elif box:
                picture = images.picture(indices[name_of(str(path), box)])
                _save(picture, folder / names.new(stem, ".png"))
            else:
                suffix = path.suffix and f".{safe_name(path.suffix[1:9])}"
                _link(path, folder / names.new(stem, suffix))


def _save(picture: Picture, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    as_rgb(picture).save(target, compress_level=1)


def _save_raw(raw: Raw, target: Path) -> None:
    """Keep every band, and its values as the file has them."""
    import tifffile

    target.parent.mkdir(parents=True, exist_ok=True)
    colour = "rgb" if raw.is_rgb else "minisblack"
    extra = ["unspecified"] * (raw.values.shape[2] - (3 if raw.is_rgb else 1))
    values = raw.values if raw.values.shape[2] > 1 else raw.values[..., 0]
    tifffile.imwrite(target, values, photometric=colour, planarconfig="contig", extrasamples=extra)


def _link(source: Path, target: Path) -> None:
    """Link to a file, or copy it if it lies in an archive or the system has no links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.symlink_to(source.resolve(strict=True))
    except OSError:
        with open_file(source) as original, target.open("xb") as copy:
            shutil.copyfileobj(original, copy)

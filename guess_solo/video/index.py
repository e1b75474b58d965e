"""The listing and the contact sheet of a folder of orbits."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from guess_solo.reports.pages import picture_uri, render
from guess_solo.runs.files import write_text
from guess_solo.spreadsheet import to_csv

THUMBNAIL, THUMBNAILS = (96, 96), 10


class Picture(NamedTuple):
    file: str
    seconds: float
    symmetry: float | None


class Orbit(NamedTuple):
    name: str
    """The name of its folder."""
    video: Path
    pictures: list[Picture]
    canonical: Picture

    def path(self, picture: Picture) -> str:
        is_canonical = picture is self.canonical
        return f"{self.name}/{picture.file.replace('.', '-canonical.' if is_canonical else '.')}"


def write_index(orbits: Sequence[Orbit], root: Path) -> None:
    rows: list[tuple[object, ...]] = [("path", "orbit", "canonical", "label", "video", "seconds")]
    for orbit in orbits:
        label = orbit.name.partition("/")[0] if "/" in orbit.name else ""
        rows += [
            (
                orbit.path(p),
                orbit.name,
                int(p is orbit.canonical),
                label,
                str(orbit.video),
                round(p.seconds, 3),
            )
            for p in orbit.pictures
        ]
    write_text(root / "orbits.csv", to_csv(rows))
    strips = [(orbit, _strip(orbit, root)) for orbit in orbits]
    page = render(__package__, "sheet.html", title=f"{len(orbits)} orbit(s)", strips=strips)
    write_text(root / "contact-sheet.html", page)


def _strip(orbit: Orbit, root: Path) -> str:
    """The canonical picture, a gap, and members from the first to the last."""
    places = np.unique(np.linspace(0, len(orbit.pictures) - 1, THUMBNAILS).round().astype(int))
    width, height = THUMBNAIL
    strip = Image.new("RGB", ((THUMBNAILS + 1) * (width + 2) + width // 4, height), "white")
    for column, picture in enumerate([orbit.canonical, *(orbit.pictures[k] for k in places)]):
        with Image.open(root / orbit.path(picture)) as image:
            left = column * (width + 2) + bool(column) * width // 4
            strip.paste(ImageOps.pad(image, THUMBNAIL, color="white"), (left, 0))
    return picture_uri(strip)

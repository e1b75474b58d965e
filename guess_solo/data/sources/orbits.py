"""Which images form an orbit, and which of them is canonical."""

import re
from pathlib import Path, PurePosixPath

from guess_solo.data.labels import check_spellings, class_name
from guess_solo.data.table import Row
from guess_solo.errors import InputError


def in_its_folders_orbit(row: Row, name: str, root: Path) -> Row:
    """An image's orbit is the folder of its `name` below `root`. That name may say canonical."""
    file = PurePosixPath(name)
    if not file.parent.name:
        raise InputError(f"{row.path} is in no orbit. Give each orbit a folder in {root}.")
    is_canonical = "canonical" in re.findall("[a-z]+", file.stem.casefold())
    return row._replace(orbit=class_name(str(file.parent)), is_canonical=is_canonical)


def check_orbits(rows: list[Row], source: str, literal: bool) -> None:
    canonicals: dict[str, str] = {}
    places: dict[str, str] = {}
    for row in rows:
        if row.is_canonical and canonicals.setdefault(row.orbit, row.path) != row.path:
            raise InputError(
                f"In {source}, {row.orbit} has two canonical images: "
                f"{canonicals[row.orbit]} and {row.path}."
            )
        if row.line:
            places.setdefault(row.orbit, row.place)
    if not literal:
        check_spellings(places, "orbit")


def labelled_by_orbit(rows: list[Row], source: str) -> list[Row]:
    """An orbit shows one thing, so a label on one member labels them all."""
    labels: dict[str, str] = {}
    for row in rows:
        if row.label and not row.is_excluded:
            first = labels.setdefault(row.orbit, row.label)
            if first != row.label:
                both = " and ".join(sorted([first, row.label]))
                raise InputError(f"In {source}, the orbit {row.orbit} is labelled both {both}.")
    return [row._replace(label=labels.get(row.orbit, "")) for row in rows]

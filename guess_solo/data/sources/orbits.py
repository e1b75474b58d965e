"""Reads which images form an orbit, and which of them is canonical."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from guess_solo.data.archives import stamp
from guess_solo.data.sources.columns import CANONICAL_TITLES, ORBIT_TITLES
from guess_solo.data.sources.listing import Listing
from guess_solo.data.sources.names import NO, YES, check_spellings, class_name
from guess_solo.errors import InputError


class Member(NamedTuple):
    orbit: str
    is_canonical: bool


def members_in_folders(root: Path, names: Mapping[str, str]) -> dict[str, Member]:
    """Each path's orbit, which is its folder below `root`. A file's name may say canonical."""
    members = {}
    for path, name in names.items():
        if not (file := PurePosixPath(name)).parent.name:
            raise InputError(f"{path} is in no orbit. Give each orbit a folder in {root}.")
        is_canonical = "canonical" in re.findall("[a-z]+", file.stem.casefold())
        members[path] = Member(class_name(str(file.parent)), is_canonical)
    return _checked(members, root)


def members_in_listing(listing: Listing) -> dict[str, Member]:
    """Each path's orbit in a table. `canonical` ticks an image, or holds its path."""
    orbits = listing.columns.one(ORBIT_TITLES)
    marks = (
        listing.columns.one(CANONICAL_TITLES) if listing.columns.titled(CANONICAL_TITLES) else None
    )
    members: dict[str, Member] = {}
    places: dict[str, str] = {}
    for line in listing.lines:
        if not (orbit := class_name(line.text(orbits), listing.literal)):
            raise InputError(f"{line.place} names no orbit.")
        places.setdefault(orbit, line.place)
        mark = "" if marks is None else line.text(marks).casefold()
        found = [(listing.path(line), mark in YES)]
        if marks is not None and mark not in YES | NO:
            if not stamp(Path(listing.path(line, marks))):
                raise InputError(
                    f"{line.place}: canonical should be yes, no or a file, not {line.text(marks)}."
                )
            found.append((listing.path(line, marks), True))
        for path, is_canonical in found:
            before = members.get(path, Member(orbit, False))
            if before.orbit != orbit:
                raise InputError(f"{line.place}: {path} is in both {before.orbit} and {orbit}.")
            members[path] = Member(orbit, is_canonical or before.is_canonical)
    if not listing.literal:
        check_spellings(places, "orbit")
    return _checked(members, listing.file)


def _checked(members: dict[str, Member], source: Path) -> dict[str, Member]:
    canonicals: dict[str, str] = {}
    for path, (orbit, is_canonical) in members.items():
        if is_canonical and (first := canonicals.setdefault(orbit, path)) != path:
            raise InputError(f"In {source}, {orbit} has two canonical images: {first} and {path}.")
    return dict(sorted(members.items()))


def classes_by_orbit(
    members: dict[str, Member], names: dict[str, str | None], source: Path
) -> dict[str, str | None]:
    """Each path's class. An orbit shows one thing, so a label on one member labels them all."""
    found: dict[str, set[str]] = defaultdict(set)
    for path, name in names.items():
        if name:
            found[members[path].orbit].add(name)
    for orbit, classes in found.items():
        if len(classes) > 1:
            both = " and ".join(sorted(classes)[:2])
            raise InputError(f"In {source}, the orbit {orbit} is labelled both {both}.")
    return {path: min(found[member.orbit], default=None) for path, member in members.items()}

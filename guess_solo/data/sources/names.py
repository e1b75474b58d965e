"""Tells the names of classes from the slips that typing and spreadsheets bring."""

import re
import unicodedata
from collections.abc import Mapping

from guess_solo.errors import InputError

UNLABELLED_NAMES = ("unlabelled", "unlabeled")
PLACEHOLDER = re.compile(
    r"n/?a|<na>|nan|null|none|[-?]|#(n/a|name\?|(ref|value|div/0|num|null|spill|calc|error)!)"
    r"|err:\d+",
    re.IGNORECASE,
)
INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
"""Without the two joiners, which belong to the spelling of Persian and of emoji."""
WAY_OUT = "If it is meant as it stands, set data.literal=true."


def class_name(text: str, literal: bool = True) -> str:
    """macOS stores a folder's accents apart from their letters, and a keyboard does not."""
    return unicodedata.normalize("NFC", text if literal else INVISIBLE.sub("", text)).strip()


def check_spellings(places: Mapping[str, object], kind: str) -> None:
    """Refuse names that may or may not mean the same. `places` says where each first stands."""
    seen: dict[str, str] = {}
    for name, place in places.items():
        if (first := seen.setdefault(_sound(name), name)) != name:
            raise InputError(
                f"{place}: is {name} the {kind} {first}? Spell the two alike. {WAY_OUT}"
            )


def check_labels(places: Mapping[str, object]) -> None:
    check_spellings(places, "class")
    sounds = set(map(_sound, places))
    for name, place in places.items():
        if PLACEHOLDER.fullmatch(name):
            raise InputError(f"{place}: is {name} a class? Rename it, or empty the cell. {WAY_OUT}")
        known = [_sound(part.strip("[]'\" ")) in sounds for part in re.split("[;|,+&/]", name)]
        if len(known) > 1 and (any if re.search("[;|]", name) else all)(known):
            raise InputError(
                f"{place}: {name} names more than one class, and several labels an image are not "
                f"supported. {WAY_OUT}"
            )


def _sound(name: str) -> str:
    name = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    return " ".join(re.sub(r"(?<=\d)[.,]0+$|^0+(?=\d)", "", name).casefold().split())

"""What a label means, be it a folder's name, a table's cell or a Python value.

Readers give each label as text. `interpret` makes classes of it, and `check_labels` refuses what
may not be a class. `data.literal` switches both off.
"""

import contextlib
import datetime
import enum
import functools
import itertools
import json
import math
import numbers
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from guess_solo.data.classes import SEPARATOR, classes_of, label_of
from guess_solo.data.sources.split_names import split_within
from guess_solo.errors import InputError

UNLABELLED_NAMES = ("unlabelled", "unlabeled")
UNSURE, UNFAMILIAR = "_unsure", "_unfamiliar"
"""The folders of `predict --sort-into` that are no classes."""
NO_LABEL = re.compile(r"(un|not|non)label+ed(data|images)?|(no|without)labels?")
"""Matches a name without its case, spaces and punctuation."""
PLACEHOLDER = re.compile(
    r"n[/.]?a\.?|<na>|nan|null|undefined|[-\u2013\u2014?._]+|err:\d+"
    r"|#(n/a|name\?|(ref|value|div/0|num|null|spill|calc|error)!)"
    r"|_?(tbd|to[ _-]?(do|label|sort)|un(sorted|assigned|annotated|categori[sz]ed))",
    re.IGNORECASE,
)
NUMBER = re.compile(r"[-+]?\d+([.,]0+)?")
MEASUREMENT = re.compile(
    r"[$€£]?[-+]?(?:[\d,]*[.,]\d*[1-9]\d*(?:e[-+]?\d+)?|\d+e[-+]\d+) ?(?P<unit>(?![\d._-])\S{1,8})?"
)
INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
"""Invisible characters, but for the two joiners that Persian and emoji are spelt with."""
ITEM = r"'[^']*'|\"[^\"]*\""
LIST = re.compile(rf"\[\s*(?:(?:{ITEM})[\s,]*)*\]")
"""A list of names, as Python, NumPy and JSON write it."""
YES = frozenset({"1", "1.0", "true", "yes", "y", "x"})
NO = frozenset({"", "0", "0.0", "false", "no", "n"})
WAY_OUT = "If it is meant as it stands, set data.literal=true."

NO_CLASS = "\0"
"""The text of a label whose flags mark no class, or hold something else than 0 and 1."""
NO_CLASS_ADVICE = (
    "has 0 for every class, or a flag that is neither 0 nor 1. Give images that show nothing a "
    "class too, such as healthy. If it has no label yet, leave all its flags empty."
)
MANY_NUMBERS = 10
RARE = 2
"""A class of so few images may be a slip of the keyboard."""


def interpret(texts: Collection[str], literal: bool) -> dict[str, str]:
    """The label that each of a table's distinct texts means. It is empty for "no label"."""
    names = {text: class_name(text, literal) for text in texts}
    blank = set() if literal else non_labels(names.values())
    return {text: "" if name in blank else name for text, name in names.items()}


def texts_of(values: Sequence[Any], names: Sequence[str] = ()) -> list[str]:
    """Labels from Python or Parquet, as a table would write them.

    Each is a name, a number, a list of those, or a 0 or 1 for each class. With `names`, numbers
    are indices into those. Anything else, such as a mask or a box, is no label.
    """
    rows = [_as_list(value) for value in values]
    # Among indices and in lists, -1 is a filler. Anywhere else, `interpret` judges it.
    has_fillers = bool(len(names)) or any(len(row) > 1 for row in rows)
    filled = [[x for x in row if not _is_blank(x, has_fillers)] for row in rows]
    labelled = [row for row, own in zip(rows, filled, strict=True) if own]
    if not _are_flags(labelled):
        return [label_of(_text(value, names) for value in own) for own in filled]

    texts = []
    for row, own in zip(rows, filled, strict=True):
        classes = [_text(index, names) for index, flag in enumerate(row) if flag]
        if own:
            texts.append(label_of(classes) if classes and own == row else NO_CLASS)
        else:
            texts.append("")
    return texts


def _as_list(value: Any) -> list[Any]:
    if hasattr(value, "reshape") and (value.ndim < 2 or math.prod(value.shape) == 1):
        value = value.reshape(-1).tolist()
    values = list(value) if isinstance(value, list | tuple | set) else [value]
    values = [_named(value) for value in values]
    is_label = all(x is None or isinstance(x, numbers.Real | str) for x in values)
    return values if is_label else []


def _named(value: Any) -> Any:
    """The text of a value that only names something, such as a date, an interval or an Enum."""
    if isinstance(value, bytes):
        return os.fsdecode(value)
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, int | str) else value.name
    is_of_pandas = type(value).__module__.startswith("pandas") and not hasattr(value, "__len__")
    if is_of_pandas or isinstance(value, datetime.date | os.PathLike):
        return None if str(value) in ("<NA>", "NaT") else str(value)
    return value


def _is_blank(value: Any, has_fillers: bool = True) -> bool:
    if value is None or isinstance(value, str):
        return not value
    return math.isnan(value) or (has_fillers and value < 0)


def _are_flags(rows: list[list[Any]]) -> bool:
    """Whether rows hold a 0 or 1 for each class, unlike the numbers of classes padded with -1."""
    if len({len(row) for row in rows}) != 1 or len(rows[0]) == 1:
        return False
    others = [value for row in rows for value in row if value not in (0, 1)]
    has_repeats = any(row.count(flag) > 1 for row in rows for flag in (0, 1))
    return not others or (has_repeats and all(map(_is_blank, others)))


def _text(value: Any, names: Sequence[str]) -> str:
    if isinstance(value, str):
        return value
    if not float(value).is_integer():
        raise InputError(
            f"Labels such as {value:g} are measurements, and no classes. Group the values, or fit "
            "a regression on guess_solo.ImageFeatures."
        )
    number = int(value)
    return str(names[number] if 0 <= number < len(names) else number)


def class_name(text: str, literal: bool = True) -> str:
    """One spelling for a label, and for a list of classes in any order.

    macOS stores a folder's accents apart from their letters, and a keyboard does not.
    """
    name = unicodedata.normalize("NFC", text if literal else INVISIBLE.sub("", text)).strip()
    if literal:
        return name
    if choices := re.fullmatch(r'\{"choices": *(\[.*\])\}', name):  # As Label Studio has them.
        with contextlib.suppress(ValueError):
            name = SEPARATOR.join(map(str, json.loads(choices[1])))
    if LIST.fullmatch(name):
        name = SEPARATOR.join(item[1:-1] for item in re.findall(ITEM, name))
    return label_of(classes_of(name))


def is_unlabelled(name: str) -> bool:
    plain = re.sub(r"[\W_]", "", name.casefold())
    return name in (UNSURE, UNFAMILIAR) or bool(NO_LABEL.fullmatch(plain))


def non_labels(names: Iterable[str]) -> set[str]:
    """The names that mean "no label".

    -1 does, as in scikit-learn, unless it could be a class of its own: beside other negative
    numbers, or beside nothing but 0 and 1.
    """
    distinct = set(names) - {""}
    marks = {name for name in distinct if is_unlabelled(name)}
    values = {name: _number(name) for name in distinct - marks}
    others = set(values.values()) - {-1}
    if others and (others <= {0, 1} or any(n is not None and n < 0 for n in others)):
        return marks
    return marks | {name for name, number in values.items() if number == -1}


def check_spellings(places: Mapping[str, object], kind: str) -> None:
    """Refuse names that may or may not mean the same. `places` says where each first stands."""
    seen: dict[str, str] = {}
    for name, place in places.items():
        if (first := seen.setdefault(_plain(name), name)) != name:
            raise InputError(
                f"{place}: is {name} the {kind} {first}? Spell the two alike. {WAY_OUT}"
            )


def check_labels(places: Mapping[str, object], counts: Mapping[str, int]) -> None:
    """Refuse what may not be a class. `counts` has each label's number of images."""
    check_spellings(places, "class")
    for name, doubt in itertools.chain(
        _placeholders(places),
        _measurements(counts),
        _combinations(places),
        _slips(counts),
        _splits(places),
    ):
        raise InputError(f"{places[name]}: {doubt} {WAY_OUT}")


Doubts = Iterator[tuple[str, str]]
"""Labels, each with a sentence or two about what is wrong with it."""


def _placeholders(names: Collection[str]) -> Doubts:
    negative = [name for name in names if (_number(name) or 0) < 0]
    # Beside Mild and Severe, None is a class. Beside cat and dog, Python has written it.
    is_none_odd = not all(name[0].isupper() for name in names)
    for name in names:
        if PLACEHOLDER.fullmatch(name) or negative == [name] or (name == "None" and is_none_odd):
            yield name, f"is {name} a class? If so, rename it. If not, call it unlabelled."


def _splits(names: Collection[str]) -> Doubts:
    """Names such as `pets_train` and `pets_test`, if most are of that kind."""
    found = [name for name in names if split_within(name)]
    if len(set(map(split_within, found))) > 1 and 2 * len(found) > len(names):
        way = "If they are splits, call their folders train and test, or name one of them."
        yield found[0], f"are {found[0]} and {found[1]} classes? {way}"


def _measurements(counts: Mapping[str, int]) -> Doubts:
    """Numbers with a fraction, or many scattered whole numbers of which most occur once."""
    units = {name: match["unit"] for name in counts if (match := MEASUREMENT.fullmatch(name))}
    # 1.1 forest and 1.2 water are classes, and so is 3.5mm beside usb.
    shared = Counter(units.values())
    found = [name for name, unit in units.items() if not unit or shared[unit] > 1]
    whole = [n for n in map(_number, counts) if n is not None]
    if len(whole) == len(counts) >= MANY_NUMBERS:
        # Multiples of one step, such as 5, 10 and 25, have been grouped already.
        is_scattered = math.gcd(*whole) == 1 and max(whole) - min(whole) >= 1.5 * len(whole)
        single = [name for name in counts if counts[name] == 1]
        found += single if is_scattered and 2 * len(single) > len(counts) else []
    for name in found:
        yield (
            name,
            f"{name} looks like a measurement. Only classes are learnt, so group the values.",
        )


def _combinations(names: Collection[str]) -> Doubts:
    """Names that are lists, or are made of nothing but other classes' names."""
    known = {_plain(name) for name in names}
    parts = {name: {_plain(part) for part in re.split("[;|]", name)} for name in names}
    uses = Counter(itertools.chain.from_iterable(parts.values()))
    for name in names:
        is_list = len(parts[name]) > 1 and any(uses[part] > 1 for part in parts[name])
        words = tuple(filter(None, re.split(r"[\s,:+&/_\[\](){}'\"]|(?<=\D)-(?=\D)", name)))
        if is_list or _is_made_of(words, known - {_plain(name)}):
            doubt = "names more than one class. Put a semicolon between them, as in cat;dog."
            yield name, f"{name} {doubt}"


def _is_made_of(words: tuple[str, ...], known: set[str]) -> bool:
    @functools.cache
    def from_word(start: int) -> bool:
        if start == len(words):
            return True
        ends = range(start + 1, len(words) + 1)
        is_link = 0 < start < len(words) - 1 and words[start].casefold() == "and"
        return (is_link and from_word(start + 1)) or any(
            _plain(" ".join(words[start:end])) in known and from_word(end) for end in ends
        )

    return 1 < len(words) <= 32 and from_word(0)


def _slips(counts: Mapping[str, int]) -> Doubts:
    """A rare name that is a commoner one but for a plural, or a letter that is lost or swapped."""
    common = {_plain(name): name for name in counts if counts[name] > RARE}
    variants = {variant: name for plain, name in common.items() for variant in _shortened(plain)}
    for name in (name for name in counts if counts[name] <= RARE):
        plain = _plain(name)
        longer = [variants[plain]] if plain in variants else []
        shorter = [common[variant] for variant in _shortened(plain) if variant in common]
        for other in longer + shorter:
            yield name, f"is {name} the class {other}? Spell the two alike."


def _shortened(name: str) -> Iterator[str]:
    """Yield a name without its last s and, if it is long, with one letter lost or moved."""
    if len(name) > 3 and name.endswith("s"):
        yield name[:-1]
    for k in range(1, len(name) - 1) if len(name) > 5 else ():
        if name[k : k + 2].isalpha():
            yield name[:k] + name[k + 1 :]
            yield name[:k] + name[k + 1] + name[k] + name[k + 2 :]


def _number(name: str) -> int | None:
    return int(re.split("[.,]", name)[0]) if len(name) < 20 and NUMBER.fullmatch(name) else None


def _plain(name: str) -> str:
    """A name without case, accents, spaces and idle punctuation. A+, C# and 1-2 are kept."""
    name = name.casefold()
    if len(name) > 2:  # The classes may be letters.
        name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    name = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    name = re.sub(r"^[\s_'\"\[(]+|[\s_.,;:!?'\"\])]+$", "", name) or name
    name = re.sub(r"(?<=\d)[.,]0+$|^0+(?=\d)", "", name)
    gap = r"[\s_.'\u2019-]+"
    return " ".join(re.sub(rf"(?<=[^\W\d]){gap}(?=\w)|(?<=\w){gap}(?=[^\W\d])", "", name).split())

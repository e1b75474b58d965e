"""Brings the configs of earlier releases to today's format, and lets their runs continue.

Format 2 added distilled and frozen runs, and scientific images. Format 3 sees whole images and
reads all of a TIFF. Format 4 no longer guesses what a table means. Checkpoints have not changed.
The classifier's migrations are in `classify`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from guess_solo.config.data import Data
from guess_solo.config.overrides import merged
from guess_solo.config.schema import FORMAT_VERSION
from guess_solo.data.inventory import Inventory
from guess_solo.data.labels import check_spellings, non_labels
from guess_solo.data.sources.folders import tables_among
from guess_solo.data.sources.memory import Items
from guess_solo.data.sources.once import reading_once
from guess_solo.data.sources.places import read_places
from guess_solo.data.sources.trees import is_table, is_wrapper
from guess_solo.data.table import Table
from guess_solo.errors import InputError, Question


def migrate_config(values: dict[str, Any]) -> dict[str, Any]:
    """A config in today's format, with the keys under which it sees images as it always has."""
    version, data = values.get("format_version"), values.get("data")
    if version not in (1, 2, 3) or not isinstance(data, dict):
        return values
    if version < 3:
        values = _with_keys_of_format_3(values, version, data)
    return values | {"format_version": FORMAT_VERSION}


def _with_keys_of_format_3(
    values: dict[str, Any], version: int, data: dict[str, Any]
) -> dict[str, Any]:
    kept = {
        "framing": data.get("framing") or "centre",
        "file_checks": data.get("file_checks", "depth" if version == 2 else "none"),
        "pipeline": "solo" if data.get("pipeline") == "solo" else "auto",
    }
    if isinstance(bands := data.get("bands"), dict):
        kept["bands"] = bands | {"frames": bands.get("frames") or "first"}
    if version == 1:  # It took every folder and label as it stood.
        kept["literal"] = True

    changes: dict[str, Any] = {"data": kept}
    classifier = values.get("evaluation", {}).get("classifier")
    was_default = classifier == "probe" and values.get("method") not in ("distil", "frozen")
    if classifier == "spreading" or was_default:
        changes["evaluation"] = {"classifier": "auto" if was_default else "logistic"}
    return merged(values, changes)


def may_have_guessed(values: dict[str, Any], data: Data) -> bool:
    """Whether a stored config is of a release that guessed at tables, and its `data` has one."""
    if values["format_version"] > 3 or data.dataset != "custom":
        return False
    return any(is_table(place) or tables_among(place, [place]) for place in data.train_places)


@reading_once()
def reading_that_gives(data: Data, labels: Mapping[str, str | None]) -> tuple[Data, Table] | None:
    """`data` with the answers that an earlier release guessed, and the table that it then names.

    They are verified by the `labels` that the release stored, by whole or relative path. Most must
    agree, since the table may have been edited since.
    """
    best, most = None, len(labels) / 2
    for candidate, table in possible_readings(data):
        agreeing = 0
        for path, label in zip(table.paths, table.labels, strict=True):
            key = path if path in labels else path.removeprefix(table.prefix)
            agreeing += key in labels and labels[key] == label
        if agreeing > most:
            best, most = (candidate, table), agreeing
    return best


def possible_readings(data: Data) -> Iterator[tuple[Data, Table]]:
    """Yield `data` under each set of answers to what its tables ask, with its table."""
    try:
        table = read_places(data.train_places, data.reading)
        question = table.doubt
        yield data, table
    except InputError as error:
        question = error
    if isinstance(question, Question) and getattr(data, question.key) is None:
        choices = list(question.choices)
        if question.key == "image_root":
            choices += [str(place.parent) for place in data.train_places]
        for choice in choices:
            yield from possible_readings(data.model_copy(update={question.key: choice}))


def as_begun(data: Data, inventory: Inventory) -> Data:
    """`data`, read as the release read it that began a run with this `inventory`."""
    if data.given and isinstance(data.given.train, Items) and "0" in inventory:
        data.given.train.files = []  # It knew pairs of a path and a label by their numbers.
    if not data.no_labels and _has_doubtful_classes(entry[0] for entry in inventory.values()):
        data.literal = True
    return data


def has_only_pictures(values: dict[str, Any]) -> bool:
    """Whether a config is of the format that took all images for ordinary pictures."""
    return values.get("format_version") == 1


def _has_doubtful_classes(names: Iterable[str | None]) -> bool:
    """Whether a run began with classes that a new one would not take. It continues with them."""
    classes = dict.fromkeys(filter(None, names))
    try:
        check_spellings(classes, "class")
    except InputError:
        return True
    return bool(non_labels(classes)) or (len(classes) == 1 and is_wrapper(*classes))

"""Brings the classifiers of earlier releases to today's format, in memory alone.

Formats 1 and 2 kept a checksum of their labels. Format 3 kept a copy, but not how its tables had
been read, nor which images they excluded. Those are taken from the tables if they are still there.
"""

import hashlib
import json
from dataclasses import replace
from typing import Any

import torch

from guess_solo.classify.heads.coverage import keys_of
from guess_solo.classify.labels import Labels, training_images
from guess_solo.config.data import Data
from guess_solo.data.archives import stamp
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.trees import is_there
from guess_solo.data.table import Table
from guess_solo.features.digests import file_digests
from guess_solo.features.encoder import SavedFeatures
from guess_solo.features.store import Store
from guess_solo.runs.folder import Run
from guess_solo.runs.migrations import possible_readings, reading_that_gives
from guess_solo.runs.moving import Move

SPREAD = (
    "The stored classifier spread its labels, which misleads where classes are unequal. "
    "guess-solo fit makes one that does not."
)


def upgraded(stored: dict[str, Any], run: Run) -> dict[str, Any]:
    """The content of `classifier.pt` in today's layout."""
    if stored["format_version"] >= 4:
        return stored
    defaults = {"is_multilabel": False, "memory": None, "good_scores": None, "trust": None}
    return defaults | (_of_format_2(stored, run) if "probes" in stored else _of_format_3(stored))


def completed(labels: Labels, stored: dict[str, Any], run: Run) -> Labels:
    """The `labels` of what was `stored`, with what only their tables can tell."""
    has_places = labels.data.dataset == "custom" and all(map(is_there, labels.data.train_places))
    if stored["format_version"] >= 4 or not has_places:
        return labels
    if "probes" in stored:
        return _if_unchanged(labels, stored, run)
    found = reading_that_gives(labels.data, {row.path: row.label for row in labels.rows})
    if not found:
        return labels
    data, table = found
    known = {row.path for row in labels.rows}
    excluded = [row for row in table.rows if row.is_excluded and row.path not in known]
    return replace(labels, data=data, rows=[*labels.rows, *excluded])


def images_to_embed(run: Run, data: Data) -> Data:
    """`data` with the images that the release found which began this run.

    A run that trains nothing has no list to verify them by. So they are only embedded, which does
    no harm if they are others.
    """
    if run.format_version() < 4 and data.dataset == "custom":
        for found, _ in possible_readings(data):
            return found
    return data


def _of_format_3(stored: dict[str, Any]) -> dict[str, Any]:
    old, rows = stored["labels"], []
    for path, (label, _, is_held_out, *is_check) in old["entries"].items():
        rows.append([path, label, "val" if is_held_out else "", any(is_check)])
    embedded = {path: row for row, path in enumerate(old["embedded"])}
    changes = {"rows": rows, "checksums": old["tables"], "embedded": embedded}
    changes["features"] = {part: _as_bytes(values) for part, values in old["features"].items()}
    trust = stored.get("trust") and _trust_of_format_3(stored["trust"], old)
    return stored | {"labels": old | changes, "trust": trust}


def _as_bytes(features: torch.Tensor) -> list[torch.Tensor]:
    """Format 3 has floats for every image, with NaN where it lacks them."""
    rows = torch.nonzero(~features[:, 0].isnan())[:, 0]
    return [rows, features[rows].view(torch.uint8)]


def _trust_of_format_3(trust: dict[str, Any], labels: dict[str, Any]) -> dict[str, Any]:
    """It has the checks' answers in the order of the images, without saying whose they are."""
    digests = []
    for path, digest in zip(labels["embedded"], labels["digests"], strict=True):
        _, _, is_held_out, *is_check = labels["entries"][path]
        if any(is_check) and not is_held_out:
            digests.append(bytes.fromhex(digest))
    count = len(trust["checked"][1])
    keys = torch.from_numpy(keys_of(digests)) if len(digests) == count else torch.arange(count)
    return trust | {
        "left_out": trust["checked"],
        "keys": keys,
        "is_check": torch.ones(count).bool(),
    }


def _of_format_2(stored: dict[str, Any], run: Run) -> dict[str, Any]:
    kind, *blocks = stored["key"]
    share = blocks.pop() if isinstance(blocks[-1], float) else ""
    literal = {"literal": True} if stored["format_version"] == 1 else {}
    nothing: dict[str, Any] = {"rows": [], "checksums": {}, "embedded": {}, "digests": []}
    home = str(Run.of(run.config).path)
    return {
        "classes": stored["classes"],
        "linear": stored["probes"],
        "setting": _setting(run),
        "blocks": [f"{digest}{share}" for digest in blocks],
        "images": stored["images"],
        "warning": SPREAD if kind == "spreading" else "",
        "labels": nothing | {"data": stored["data"] | literal, "home": home, "features": {}},
    }


def _setting(run: Run) -> str:
    settings = run.config.evaluation
    is_probe = settings.classifier == "probe"
    return f"probe {settings.probe_epochs}" if is_probe else settings.classifier


def _if_unchanged(labels: Labels, stored: dict[str, Any], run: Run) -> Labels:
    """The labels with their rows and digests, unless a label or an image is new since the fit."""
    for data, table in possible_readings(labels.data):
        if _has_its_checksum(table, stored, run.move()):
            labels = Labels.of(data, training_images(data))
            paths = [row.path for row in labels.rows]
            found = zip(paths, file_digests(paths, Store(run.store_path)), strict=True)
            digests = {path: digest for path, (digest, _) in found if digest}
            rows = {path: row for row, path in enumerate(digests)}
            return replace(labels, features=SavedFeatures(rows, list(digests.values())))
    return replace(labels, checksums=dict.fromkeys(map(str, labels.data.train_places), "unknown"))


def _has_its_checksum(table: Table, stored: dict[str, Any], move: Move) -> bool:
    listed = ImageSet.of(table).labelled()
    names, back = listed.names(), Move(move.new, move.old)
    checksums = [
        hashlib.sha256(json.dumps([listed.classes, paths, listed.labels.tolist()]).encode())
        for paths in (names, [back.of(name) for name in names])
    ]
    # A copy has other times than its original, so only the sizes are compared.
    stamps = [stamp(name) for name in names]
    sizes = [found.size if found else None for found in stamps]
    if "stamps" in stored:
        pairs = zip(stored["stamps"], sizes, strict=False)
        has_new_files = any(size and size != (old and old[0]) for old, size in pairs)
    else:
        has_new_files = sum(map(bool, sizes)) > stored["images"]
    return stored["labels"] in [found.hexdigest() for found in checksums] and not has_new_files

"""Brings what an earlier release has stored to today's format.

Format 2 added distilled and frozen runs, and scientific images. Format 3 sees whole images, reads
all of a TIFF, and keeps a copy of the labels with the classifier. Checkpoints have not changed.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from guess_solo.config.data import Data
from guess_solo.config.overrides import merged
from guess_solo.config.schema import FORMAT_VERSION, Config
from guess_solo.data.archives import stamp
from guess_solo.data.image_set import ImageSet
from guess_solo.data.labels import Label, read_labels
from guess_solo.data.sources.files import files_at
from guess_solo.data.sources.folder_names import is_wrapper
from guess_solo.data.sources.names import check_spellings, non_labels
from guess_solo.data.sources.trees import is_there
from guess_solo.errors import InputError
from guess_solo.runs.moving import Move

SPREAD = (
    "The stored classifier spread its labels, which misleads where classes are unequal. "
    "Name the labels with --data to fit it without."
)


def migrate_config(values: dict[str, Any]) -> dict[str, Any]:
    """A config in today's format, with the keys under which it sees images as it always has."""
    version, data = values.get("format_version"), values.get("data")
    if version not in (1, 2) or not isinstance(data, dict):
        return values
    kept = {
        "framing": data.get("framing") or "centre",
        "file_checks": data.get("file_checks", "depth" if version == 2 else "none"),
        "pipeline": "solo" if data.get("pipeline") == "solo" else "auto",
    }
    if isinstance(bands := data.get("bands"), dict):
        kept["bands"] = bands | {"frames": bands.get("frames") or "first"}
    if version == 1:  # It took every folder and label as it stood.
        kept["literal"] = True

    changes: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": kept}
    classifier = values.get("evaluation", {}).get("classifier")
    was_default = classifier == "probe" and values.get("method") not in ("distil", "frozen")
    if classifier == "spreading" or was_default:
        changes["evaluation"] = {"classifier": "auto" if was_default else "logistic"}
    return merged(values, changes)


def has_only_pictures(values: dict[str, Any]) -> bool:
    """Whether a config is of the format that took all images for ordinary pictures."""
    return values.get("format_version") == 1


def has_doubtful_classes(names: Iterable[str | None]) -> bool:
    """Whether a run began with classes that a new one would not take. It continues with them."""
    classes = dict.fromkeys(filter(None, names))
    try:
        check_spellings(classes, "class")
    except InputError:
        return True
    return bool(non_labels(classes)) or (len(classes) == 1 and is_wrapper(*classes))


def migrate_classifier(
    stored: dict[str, Any], cfg: Config, move: Move, run: Path
) -> dict[str, Any]:
    """The content of `classifier.pt` in today's format, with its labels if they are unchanged."""
    if "probes" not in stored:
        return stored
    (kind, *blocks), settings = stored["key"], cfg.evaluation
    share = blocks.pop() if isinstance(blocks[-1], float) else ""
    literal = {"literal": True} if stored["format_version"] == 1 else {}
    data = Data.parse(move.follow_copies(stored["data"]) | literal)
    is_found = data.dataset == "custom" and all(map(is_there, data.train_places))
    is_probe = settings.classifier == "probe"
    return {
        "classes": stored["classes"],
        "linear": stored["probes"],
        "setting": f"probe {settings.probe_epochs}" if is_probe else settings.classifier,
        "blocks": [f"{digest}{share}" for digest in blocks],
        "images": stored["images"],
        "warning": SPREAD if kind == "spreading" else "",
        "labels": {
            "data": data.model_dump(),
            "home": str(run.resolve() if is_found else Path(cfg.checkpoint.dir, cfg.name)),
            "entries": _unchanged_labels(stored, data, move) if is_found else {},
            "is_followed": data.dataset == "custom",
            **{"tables": {}, "embedded": [], "digests": [], "features": {}},
        },
    }


def _unchanged_labels(stored: dict[str, Any], data: Data, move: Move) -> dict[str, Label]:
    """The label of each path, or nothing if a label or an image is new since the fit."""
    with contextlib.suppress(InputError):
        listed = ImageSet.of(files_at(data.train_places, data.orbits == "files", data.literal))
        listed = listed.labelled()
        names, back = listed.names(), Move(move.new, move.old)
        digests = [
            hashlib.sha256(json.dumps([listed.classes, paths, listed.labels.tolist()]).encode())
            for paths in (names, list(map(back.of, names)))
        ]
        # A copy has other times than its original, so only the sizes are compared.
        sizes = [found and found.size for found in map(stamp, map(Path, names))]
        if "stamps" in stored:
            pairs = zip(stored["stamps"], sizes, strict=False)
            has_new_files = any(size and size != (old and old[0]) for old, size in pairs)
        else:
            has_new_files = sum(map(bool, sizes)) > stored["images"]
        if stored["labels"] in [digest.hexdigest() for digest in digests] and not has_new_files:
            return read_labels(data)[0]
    return {}

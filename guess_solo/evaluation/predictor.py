"""The linear classifiers that a run predicts with. They are kept in its folder."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from guess_solo.config.data import Data
from guess_solo.config.hardware import count_workers
from guess_solo.config.schema import Config
from guess_solo.config.section import Role
from guess_solo.config.stored import FORMAT_VERSION
from guess_solo.data.archives import stamp
from guess_solo.data.image_set import ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.sources.files import files_at
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import check_read, describe_classes, load_splits
from guess_solo.evaluation.classifiers import features_of
from guess_solo.evaluation.features import Features
from guess_solo.evaluation.linear import Probes
from guess_solo.evaluation.logistic import fit_classifier
from guess_solo.evaluation.splits import labelled_only
from guess_solo.messages import print_messages_unless_handled
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.folder import Run

log = logging.getLogger(__name__)


class Classifier(NamedTuple):
    classes: list[str]
    probes: Probes


def classifier_of(
    run: Run, cfg: Config, backbones: Sequence[nn.Module], labels: Data | None
) -> Classifier:
    """The stored one, unless other data is named, or its labels, blocks or epochs have changed."""
    stored: dict[str, Any] = {}
    source, own = labels or cfg.data, run.read_config().data
    is_named = labels or _source(cfg.data) != _source(own)
    if not is_named and run.classifier_path.exists():
        stored, source = run.read_classifier()
        source = source.holding(cfg.data.given) if _source(source) == _source(own) else source

    settings = cfg.evaluation
    kind = settings.probe_epochs if settings.classifier == "probe" else settings.classifier
    key = [kind, *map(_digest, backbones), *[cfg.teacher.student_share] * cfg.teacher.joined]
    names, stamps = _state_of_labels(source)
    was_spread = kind == "logistic" and stored.get("key") == ["spreading", *key[1:]]
    is_current = (was_spread or stored.get("key") == key) and names in (None, stored["labels"])
    if not is_current or _has_new_files(stored, stamps):
        stored = _fit(run, backbones, source, cfg)
        stored |= {"key": key, "labels": names, "stamps": stamps, "format_version": FORMAT_VERSION}
        write_plain(stored, run.classifier_path)
    elif was_spread:
        log.warning(
            "The stored classifier spread its labels, which misleads where classes are unequal. "
            "Name the labels with --data to fit it without."
        )
    log.info(
        "Classifier: %d classes, fitted on %d images of %s",
        *(len(stored["classes"]), stored["images"], source.place),
    )
    return Classifier(stored["classes"], Probes(*stored["probes"]))


def _source(data: Data) -> dict[str, Any]:
    return data.values_of(Role.SOURCE) | {"val_path": None}


def _fit(run: Run, backbones: Sequence[nn.Module], source: Data, cfg: Config) -> dict[str, Any]:
    centre = run.read_config().data.centre
    source = cfg.data.pointing_at(source)
    listed = labelled_only(load_splits(source.model_copy(update={"val_path": None}))[0], source)
    images = take_in(replace(listed, centre=centre), source, count_workers(cfg))
    check_read(listed, counts := images.class_counts(), source.place)
    print_messages_unless_handled()
    log.info("Fitting the classifier on %s", describe_classes(counts))
    vectors = torch.stack([features_of(backbone, images, cfg) for backbone in backbones])
    known = Features(vectors, torch.from_numpy(images.labels).to(vectors.device))
    probes = fit_classifier(known, len(images.classes), cfg.evaluation)
    return {
        "classes": images.classes,
        "probes": [tensor.cpu().contiguous() for tensor in probes],
        "data": _source(source),
        "images": len(images),
    }


def _state_of_labels(data: Data) -> tuple[str | None, list[Any]]:
    """A digest of a user's labels, and their files' stamps, if their place is still there."""
    if data.is_published or not data.train_path or not all(map(is_there, data.train_places)):
        return None, []
    images = ImageSet.of(files_at(data.train_places, data.orbits == "files", data.literal))
    images = images.labelled()
    listing = [images.classes, images.names(), images.labels.tolist()]
    stamps = [stamp(Path(name)) for name in images.names()]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest(), stamps


def _has_new_files(stored: dict[str, Any], stamps: list[Any]) -> bool:
    """Restored or edited ones. Those that are gone since the fit change nothing."""
    if "stamps" not in stored:  # Format 1 has only their number.
        return sum(map(bool, stamps)) > stored["images"]
    return any(new and new != old for old, new in zip(stored["stamps"], stamps, strict=False))


def _digest(backbone: nn.Module) -> str:
    digest = hashlib.sha256()
    for parameter in backbone.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.hexdigest()

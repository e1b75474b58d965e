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
from guess_solo.config.stored import FORMAT_VERSION, check_format
from guess_solo.data.image_set import ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.sources.files import files_at
from guess_solo.data.splits import load_splits
from guess_solo.evaluation.classifiers import features_of
from guess_solo.evaluation.features import Features
from guess_solo.evaluation.linear import Probes
from guess_solo.evaluation.logistic import fit_classifier
from guess_solo.evaluation.splits import labelled_only
from guess_solo.runs.checkpoints import read_plain, write_plain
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
        stored = read_plain(run.classifier_path)
        check_format(stored["format_version"], run.classifier_path)
        source = Data.parse(stored["data"])
        source = source.holding(cfg.data.given) if _source(source) == _source(own) else source

    settings = cfg.evaluation
    kind = settings.probe_epochs if settings.classifier == "probe" else settings.classifier
    key = [kind, *map(_digest, backbones), *[cfg.teacher.student_share] * cfg.teacher.joined]
    names = _labels_digest(source)
    if stored.get("key") != key or names not in (None, stored["labels"]):
        stored = _fit(backbones, source, own.centre, cfg)
        stored |= {"key": key, "labels": names, "format_version": FORMAT_VERSION}
        write_plain(stored, run.classifier_path)
    log.info(
        "Classifier: %d classes, fitted on %d images of %s",
        *(len(stored["classes"]), stored["images"], source.place),
    )
    return Classifier(stored["classes"], Probes(*stored["probes"]))


def _source(data: Data) -> dict[str, Any]:
    return data.values_of(Role.SOURCE) | {"val_path": None}


def _fit(
    backbones: Sequence[nn.Module], source: Data, centre: float, cfg: Config
) -> dict[str, Any]:
    source = cfg.data.pointing_at(source).model_copy(update={"val_path": None})
    images = labelled_only(load_splits(source)[0], source)
    images = take_in(replace(images, centre=centre), source, count_workers(cfg))
    vectors = torch.stack([features_of(backbone, images, cfg) for backbone in backbones])
    known = Features(vectors, torch.from_numpy(images.labels).to(vectors.device))
    probes = fit_classifier(known, len(images.classes), cfg.evaluation)
    return {
        "classes": images.classes,
        "probes": [tensor.cpu().contiguous() for tensor in probes],
        "data": _source(source),
        "images": len(images),
    }


def _labels_digest(data: Data) -> str | None:
    """Of a user's labelled files and their classes, if their folder or CSV is still there."""
    if data.is_published or not data.train_path or not Path(data.train_path).exists():
        return None
    images = ImageSet.of(files_at(Path(data.train_path), data.orbits == "files")).labelled()
    listing = [images.classes, images.names(), images.labels.tolist()]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def _digest(backbone: nn.Module) -> str:
    digest = hashlib.sha256()
    for parameter in backbone.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.hexdigest()

"""The classifier that a run keeps in its folder. Only `store_classifier` changes it."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from guess_solo.classify import migrations
from guess_solo.classify.heads.anomalies import GoodScores
from guess_solo.classify.heads.coverage import Answered, keys_of
from guess_solo.classify.heads.head import Head
from guess_solo.classify.heads.patch_head import PatchHead
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.labels import Labels
from guess_solo.config.schema import FORMAT_VERSION, check_format
from guess_solo.data.classes import Classes
from guess_solo.errors import InputError
from guess_solo.evaluation.protocols import Linear
from guess_solo.features.encoder import Encoder
from guess_solo.messages import command_line, log
from guess_solo.runs import outputs
from guess_solo.runs.checkpoints import read_plain, write_plain
from guess_solo.runs.files import replacing
from guess_solo.runs.folder import Run

KEPT_CLASSIFIERS = 20
EARLIER_NAMES = "????-??-??-??????-*.pt"


class Damaged(InputError):
    """A run's classifier cannot be read."""


@dataclass(frozen=True)
class Classifier:
    classes: list[str]
    linear: Linear
    setting: str | None
    """The `Head.setting` that it was fitted under, if that is known."""
    blocks: list[str]
    """The encoder's fingerprints."""
    labels: Labels
    images: int
    warning: str = ""
    """A warning to give at each use, until it is fitted again."""
    is_multilabel: bool = False
    memory: Tensor | None = None
    """With labels of one class, the patches of its images. Other images are ranked by them."""
    good_scores: GoodScores | None = None
    """With a `memory`, what a cut for false alarms is set by."""
    trust: Trust | None = None
    """With several classes, how far to trust it."""
    patch_head: PatchHead | None = None
    """With points among the labels, what finds the subjects whose close-ups `linear` sees too."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any], run: Path) -> Self:
        return cls(
            classes=stored["classes"],
            linear=Linear(*stored["linear"]),
            setting=stored["setting"],
            blocks=stored["blocks"],
            labels=Labels.from_dict(stored["labels"], run),
            images=stored["images"],
            warning=stored["warning"],
            is_multilabel=stored["is_multilabel"],
            memory=stored["memory"],
            good_scores=stored["good_scores"] and GoodScores(*stored["good_scores"]),
            trust=stored["trust"] and Trust.from_dict(stored["trust"]),
            patch_head=PatchHead(*stored["patch_head"]) if stored.get("patch_head") else None,
        )

    def to_dict(self, run: Path) -> dict[str, Any]:
        return vars(self) | {
            "format_version": FORMAT_VERSION,
            "linear": [tensor.contiguous() for tensor in self.linear],
            "labels": self.labels.to_dict(run),
            "good_scores": self.good_scores and list(self.good_scores),
            "trust": self.trust and self.trust.to_dict(),
            "patch_head": self.patch_head and list(self.patch_head),
        }

    @property
    def head(self) -> Head:
        return Head(is_multilabel=self.is_multilabel, fitted=self.linear)

    @property
    def answered(self) -> Answered:
        """Its labelled images, each with its left-out answer if it has one."""
        assert self.trust
        pairs = list(self.labels.content())
        names, numbers = np.unique([label for _, label in pairs], return_inverse=True)
        classes = Classes.of(names.tolist(), self.labels.data.literal, self.classes)
        truth = classes.targets(numbers)[:, : len(self.classes)].numpy()
        return self.trust.answered.completed(keys_of(digest for digest, _ in pairs), truth)

    def suits(self, encoder: Encoder) -> bool:
        """Whether it, or its first blocks, were fitted on this encoder's networks."""
        return self.blocks[: len(encoder.fingerprints)] == encoder.fingerprints

    def first(self, blocks: int) -> Self:
        linear = Linear(*(tensor[:blocks] for tensor in self.linear))
        trust = self.trust and self.trust.first(blocks)
        return replace(self, linear=linear, blocks=self.blocks[:blocks], trust=trust)

    def answers_as(self, other: Self) -> bool:
        if self.classes != other.classes or (self.memory is None) != (other.memory is None):
            return False
        pairs = list(zip(self.linear, other.linear, strict=True))
        if self.memory is not None and other.memory is not None:
            pairs.append((self.memory, other.memory))
        return all(a.shape == b.shape and torch.allclose(a, b, atol=1e-4) for a, b in pairs)


def read_classifier(run: Run) -> Classifier | None:
    """The run's classifier, of any format. None if it has none."""
    if not run.classifier_path.exists():
        return None
    try:
        stored = read_plain(run.classifier_path)
        version = stored["format_version"]
    except (InputError, LookupError, TypeError) as error:
        raise _damaged(run) from error
    check_format(version, run.classifier_path)
    try:
        classifier = Classifier.from_dict(migrations.upgraded(stored, run), run.path)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise _damaged(run) from error
    return replace(classifier, labels=migrations.completed(classifier.labels, stored, run))


def _damaged(run: Run) -> Damaged:
    text = f"{run.classifier_path} is damaged."
    if earlier := sorted(run.earlier_classifiers_path.glob(EARLIER_NAMES)):
        text += f" To go back to the one before it, copy {earlier[-1]} in its place."
    return Damaged(f"{text} To fit a new one: {command_line('fit', run.path, 'LABELS')}")


def store_classifier(run: Run, new: Classifier) -> None:
    """Make it the run's. An earlier one that answers otherwise is set aside first.

    That one keeps the features of only those labelled images that the new one lacks.
    """
    with FileLock(run.classifier_path.with_suffix(".lock")):
        old = kept = None
        try:
            old = read_classifier(run)
        except Damaged:
            with replacing(kept := _earlier_path(run, ".damaged")) as draft:
                shutil.copyfile(run.classifier_path, draft)
        if old and not old.answers_as(new):
            earlier = replace(old, labels=old.labels.without_features_of(new.labels))
            write_plain(earlier.to_dict(run.path), kept := _earlier_path(run))
        try:
            write_plain(new.to_dict(run.path), run.classifier_path)
        except OSError as error:
            if kept:
                kept.unlink()
            raise OSError(f"{error} The run's classifier is as it was.") from error
        for surplus in sorted(run.earlier_classifiers_path.glob(EARLIER_NAMES))[:-KEPT_CLASSIFIERS]:
            surplus.unlink()

    if kept:
        log.info("The earlier classifier is kept as %s", kept)
    if old and (dropped := sorted(set(old.classes) - set(new.classes))):
        log.warning("The labels no longer have the class(es) %s.", ", ".join(dropped))


def _earlier_path(run: Run, suffix: str = "") -> Path:
    now = time.strftime("%Y-%m-%d-%H%M%S")
    taken = sorted(run.earlier_classifiers_path.glob(f"{now}-*"))
    number = int(taken[-1].name.split(".")[0].rpartition("-")[2]) + 1 if taken else 0
    return run.earlier_classifiers_path / f"{now}-{number:02}.pt{suffix}"


def check_output(path: Path, run: Run, overrides: Sequence[str], *inputs: object) -> None:
    """As `outputs.check_output`. The tables of the run's classifier are inputs too."""
    tables: list[Path] = []
    if path.is_file():
        try:
            stored = read_classifier(run)
        except Damaged:
            stored = None
        tables = stored.labels.data.train_places + stored.labels.data.val_places if stored else []
    outputs.check_output(path, run, overrides, *inputs, tables)

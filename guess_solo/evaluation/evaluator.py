"""Scores every block of a run, and their vote."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from guess_solo.data.datasets import HELD_OUT_SHARE, load_splits, own_data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.options import SOURCE_KEYS, Data
from guess_solo.errors import InputError, NoLabels, suggest
from guess_solo.evaluation.classifiers import classify
from guess_solo.evaluation.scores import score_ensemble
from guess_solo.evaluation.uncertainty import score_uncertainty
from guess_solo.host.backbones import build_backbone
from guess_solo.host.method import FORMAT_VERSION
from guess_solo.runs.checkpoints import load_backbone
from guess_solo.runs.compose import override
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import count_workers
from guess_solo.runs.pretrained import start_from_pretrained
from guess_solo.runs.schema import Config

log = logging.getLogger(__name__)

CLASSIFIERS = ("linear", "knn")
SETTABLE_KEYS = (
    "accelerator", "devices", "data.dataset", "data.num_workers", "data.train_path",
    "data.unreadable", "data.val_fraction", "data.val_path", "ensemble.size", "evaluation.knn_k",
    "evaluation.probe_epochs",
)  # fmt: skip


def evaluate(
    run: Run, overrides: Sequence[str] = (), untrained: bool = False, data: Path | None = None
) -> dict[str, Any]:
    """The content of `evaluation.json`. One backbone is in memory at a time."""
    cfg = evaluation_config(run, overrides, data)
    run.check_finished(cfg.ensemble.size)
    train, test = (
        take_in(part, cfg.data, count_workers(cfg)) for part in labelled_splits(cfg.data)
    )
    labels = torch.from_numpy(test.labels)

    def score(logits: list[dict[str, Tensor]]) -> dict[str, Any]:
        stacked = {name: torch.stack([block[name] for block in logits]) for name in CLASSIFIERS}
        return {
            name: score_ensemble(stacked[name], labels) | score_uncertainty(stacked[name], labels)
            for name in CLASSIFIERS
        }

    def backbones() -> Iterator[nn.Module]:
        for block in range(cfg.ensemble.size):
            log.info("Scoring block-%d", block)
            yield load_backbone(run.checkpoint_path(block))
        if untrained:
            log.info("Scoring the untrained backbone")
            yield untrained_backbone(cfg)

    logits = classify(backbones(), train, test, cfg)
    report = score(logits[: cfg.ensemble.size])
    if untrained:
        report["untrained"] = score(logits[-1:])
    return report | {
        "format_version": FORMAT_VERSION,
        "method": cfg.method,
        "settings": cfg.evaluation.model_dump(),
        "data": cfg.data.model_dump(include=SOURCE_KEYS)
        | {"train_images": len(train), "val_images": len(test), "classes": len(train.classes)},
    }


def untrained_backbone(cfg: Config) -> nn.Module:
    """The weights that block 0 started from."""
    settings = DictConfig(cfg.model_dump(mode="json"))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(cfg.seed)
        backbone = build_backbone(settings)
    start_from_pretrained(settings, backbone)
    return backbone


def evaluation_config(run: Run, overrides: Sequence[str], data: Path | None = None) -> Config:
    """The run's config for this machine, with the labelled images of `data` in place of its own."""
    for item in overrides:
        if (key := item.lstrip("+").partition("=")[0]) not in SETTABLE_KEYS:
            raise InputError(
                f"A trained run cannot set {key}.{suggest(key, SETTABLE_KEYS)} "
                f"It takes {', '.join(SETTABLE_KEYS)}."
            )
    stored = DictConfig(run.read_config().model_dump(mode="json"))
    if data:
        stored.data = {**stored.data, **own_data(data).model_dump(include=SOURCE_KEYS)}
    # The machine that trained the run says nothing about this one.
    return override(stored, ["accelerator=auto", "devices=1", *overrides])


def labelled_splits(data: Data) -> tuple[ImageSet, ImageSet]:
    """The labelled images to fit the classifiers on, and those to score them on."""
    train, test = load_splits(data)
    train = labelled_only(train, data)
    if test is None:
        log.info("No held-out images are named, so %.0f%% of each class is.", 100 * HELD_OUT_SHARE)
        train, test = train.split(HELD_OUT_SHARE)
    elif not train.is_decoded and (shared := len(set(train.images) & set(test.images))):
        log.warning(
            "%d held-out images are training images too, which flatters the scores.", shared
        )
    if not len(test.labelled()):
        raise InputError(f"No class in {data.train_path} has a second image to hold out.")
    return train, test.labelled()


def labelled_only(images: ImageSet, data: Data) -> ImageSet:
    if len(images.classes) < 2:
        raise NoLabels(
            f"A classifier needs two classes or more, and {data.train_path} has "
            f"{len(images.classes)}. Name labelled images with --data FOLDER_OR_CSV."
        )
    return images.labelled()

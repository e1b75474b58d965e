"""Scores every block of a run, and their vote."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from guess_solo.data.datasets import load_splits
from guess_solo.data.image_set import ImageSet
from guess_solo.data.options import Data
from guess_solo.errors import InputError, suggest
from guess_solo.evaluation.classifiers import classify
from guess_solo.evaluation.scores import score_ensemble
from guess_solo.host.backbones import build_backbone
from guess_solo.host.method import FORMAT_VERSION
from guess_solo.runs.checkpoints import load_backbone
from guess_solo.runs.compose import override
from guess_solo.runs.folder import Run
from guess_solo.runs.schema import Config

log = logging.getLogger(__name__)

CLASSIFIERS = ("linear", "knn")
SETTABLE_KEYS = (
    "accelerator", "devices", "data.dataset", "data.num_workers", "data.train_path",
    "data.val_fraction", "data.val_path", "ensemble.size", "evaluation.knn_k",
    "evaluation.probe_epochs",
)  # fmt: skip


def evaluate(run: Run, overrides: Sequence[str] = (), untrained: bool = False) -> dict[str, Any]:
    """The content of `evaluation.json`. One backbone is in memory at a time."""
    cfg = _evaluation_config(run, overrides)
    for block in range(cfg.ensemble.size):
        if not run.is_finished(block):
            hint = f", or score the blocks before it with ensemble.size={block}" if block else ""
            raise InputError(f"{run.block_path(block)} is not finished. Resume its training{hint}.")
    train, test = (images.decoded() for images in labelled_splits(cfg.data))
    labels = torch.from_numpy(test.labels)

    def score(logits: list[dict[str, Tensor]]) -> dict[str, Any]:
        stacked = {name: torch.stack([block[name] for block in logits]) for name in CLASSIFIERS}
        return {name: score_ensemble(stacked[name], labels) for name in CLASSIFIERS}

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
        "data": cfg.data.model_dump(include={"dataset", "train_path", "val_path", "val_fraction"})
        | {"train_images": len(train), "val_images": len(test), "classes": len(train.classes)},
    }


def untrained_backbone(cfg: Config) -> nn.Module:
    """The weights that block 0 started from."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(cfg.seed)
        return build_backbone(DictConfig(cfg.model_dump(mode="json")))


def _evaluation_config(run: Run, overrides: Sequence[str]) -> Config:
    for item in overrides:
        if (key := item.lstrip("+").partition("=")[0]) not in SETTABLE_KEYS:
            raise InputError(
                f"Evaluation cannot set {key}.{suggest(key, SETTABLE_KEYS)} "
                f"It takes {', '.join(SETTABLE_KEYS)}."
            )
    stored = DictConfig(run.read_config().model_dump(mode="json"))
    # The machine that trained the run says nothing about this one.
    return override(stored, ["accelerator=auto", "devices=1", *overrides])


def labelled_splits(data: Data) -> tuple[ImageSet, ImageSet]:
    """The labelled images to fit the classifiers on, and those to score them on."""
    train, test = load_splits(data)
    if len(train.classes) < 2:
        raise InputError(
            f"Evaluation needs two class folders or more, and {data.train_path} has "
            f"{len(train.classes)}. Add data.train_path=FOLDER data.val_path=FOLDER."
        )
    if test is None:
        raise InputError("The run names no held-out images. Add data.val_path=FOLDER.")
    if data.dataset == "custom" and data.train_path == data.val_path and not data.val_fraction:
        log.warning("data.val_path is the training folder, so these are not held-out scores.")
    return train.labelled(), test.labelled()

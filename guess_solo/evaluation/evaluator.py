"""Scores every block of a run, and their vote."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import nn

from guess_solo.data.datasets import names_labelled_orbits, own_data
from guess_solo.data.options import SOURCE_KEYS, Data
from guess_solo.errors import InputError, suggest
from guess_solo.evaluation.classifiers import classify
from guess_solo.evaluation.episodes import check_unseen, few_shot_splits
from guess_solo.evaluation.few_shot import FewShot
from guess_solo.evaluation.scores import score_ensemble
from guess_solo.evaluation.splits import KNOWN_SEED, QUERY_SEED, labelled_splits, read_split
from guess_solo.evaluation.uncertainty import score_uncertainty
from guess_solo.host.backbones import build_backbone
from guess_solo.host.method import FORMAT_VERSION
from guess_solo.runs.checkpoints import load_backbone
from guess_solo.runs.compose import override
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import start_from_pretrained
from guess_solo.runs.schema import Config

log = logging.getLogger(__name__)

CLASSIFIERS = ("linear", "knn")
SETTABLE_KEYS = (
    "accelerator", "devices", "data.dataset", "data.num_workers", "data.orbits", "data.train_path",
    "data.unreadable", "data.val_fraction", "data.val_path", "ensemble.size", "evaluation.affine",
    "evaluation.knn_k", "evaluation.probe_epochs", "evaluation.shots",
)  # fmt: skip


def evaluate(
    run: Run,
    overrides: Sequence[str] = (),
    untrained: bool = False,
    data: Path | None = None,
    shots: Sequence[int] = (),
) -> dict[str, Any]:
    """The content of `evaluation.json`. One backbone is in memory at a time."""
    asked = [f"evaluation.shots=[{','.join(map(str, shots))}]"] if len(shots) else []
    cfg = evaluation_config(run, [*overrides, *asked], data)
    run.check_finished(cfg.ensemble.size)
    few_shot = _few_shot(cfg, run.read_config().data, bool(data)) if cfg.evaluation.shots else None
    train, test = labelled_splits(cfg.data)
    train, test = read_split(train, cfg, KNOWN_SEED), read_split(test, cfg, QUERY_SEED)
    labels = torch.from_numpy(test.labels)

    def score(logits: list[dict[str, Any]]) -> dict[str, Any]:
        stacked = {name: torch.stack([block[name] for block in logits]) for name in CLASSIFIERS}
        return {
            name: score_ensemble(stacked[name], labels) | score_uncertainty(stacked[name], labels)
            for name in CLASSIFIERS
        } | ({"few_shot": few_shot.report(logits)} if few_shot else {})

    def backbones() -> Iterator[nn.Module]:
        for block in range(cfg.ensemble.size):
            yield load_backbone(run.checkpoint_path(block))
        if untrained:
            yield untrained_backbone(cfg)

    log.info("Scoring %d block(s)", cfg.ensemble.size)
    logits: list[dict[str, Any]] = classify(backbones(), train, test, cfg)
    if few_shot:
        for block, backbone in zip(logits, backbones(), strict=True):
            block |= few_shot.classify(backbone)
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
    own = run.read_config()
    stored = DictConfig(own.model_dump(mode="json"))
    if data:
        stored.data = {**stored.data, **own_data(data).model_dump(include=SOURCE_KEYS)}
    # The machine that trained the run says nothing about this one.
    cfg = override(stored, ["accelerator=auto", "devices=1", *overrides])
    is_open = not cfg.data.orbits and not any("data.orbits=" in item for item in overrides)
    if is_open and (data or cfg.evaluation.shots) and _reads_orbits(cfg, own.data):
        cfg.data.orbits = "files"
    return cfg


def _reads_orbits(cfg: Config, own: Data) -> bool:
    """Folders within a class need not be orbits, so only a run on such folders takes them so."""
    source = Path(cfg.data.train_path or "")
    is_wanted = own.orbits == "files" or (cfg.evaluation.shots and source.is_file())
    return bool(is_wanted) and cfg.data.dataset == "custom" and names_labelled_orbits(source)


def _few_shot(cfg: Config, own: Data, is_other_data: bool) -> FewShot:
    known, queries = few_shot_splits(cfg.data, bool(own.orbits) and not is_other_data)
    if own.orbits and (is_other_data or cfg.data != own):
        check_unseen([known] if queries is None else [known, queries], cfg.data, own)
    return FewShot(known, queries, cfg)

"""Scores every block of a run, and their vote."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from guess_solo.config.data import Data
from guess_solo.config.schema import Config
from guess_solo.config.section import Role
from guess_solo.config.stored import FORMAT_VERSION
from guess_solo.evaluation.classifiers import classify
from guess_solo.evaluation.episodes import check_unseen, few_shot_splits
from guess_solo.evaluation.few_shot import FewShot
from guess_solo.evaluation.scores import score_ensemble
from guess_solo.evaluation.splits import read_splits
from guess_solo.evaluation.uncertainty import score_uncertainty
from guess_solo.runs.checkpoints import load_backbone
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import untrained_backbone
from guess_solo.runs.using import config_for_use

log = logging.getLogger(__name__)

CLASSIFIERS = ("linear", "knn")


def evaluate(
    run: Run,
    overrides: Sequence[str] = (),
    untrained: bool = False,
    data: Data | None = None,
    shots: Sequence[int] = (),
) -> dict[str, Any]:
    """The content of `evaluation.json`. One backbone is in memory at a time."""
    asked = [f"evaluation.shots=[{','.join(map(str, shots))}]"] if len(shots) else []
    cfg = config_for_use(run, [*overrides, *asked], data)
    run.check_finished(cfg.ensemble.size)
    few_shot = _few_shot(cfg, run.read_config().data, bool(data)) if cfg.evaluation.shots else None
    train, test = read_splits(cfg)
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
        "data": cfg.data.values_of(Role.SOURCE)
        | {"train_images": len(train), "val_images": len(test), "classes": len(train.classes)},
    }


def _few_shot(cfg: Config, own: Data, is_other_data: bool) -> FewShot:
    known, queries = few_shot_splits(cfg.data, bool(own.orbits) and not is_other_data)
    if own.orbits and (is_other_data or cfg.data != own):
        check_unseen([known] if queries is None else [known, queries], cfg.data, own)
    return FewShot(known, queries, cfg)

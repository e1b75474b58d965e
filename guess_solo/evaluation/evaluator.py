"""Scores every block of a run, and their vote."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.config.data import Data
from guess_solo.config.schema import FROZEN, Config
from guess_solo.config.section import Role
from guess_solo.config.stored import FORMAT_VERSION
from guess_solo.errors import InputError
from guess_solo.evaluation.classifiers import classify
from guess_solo.evaluation.episodes import check_unseen, few_shot_splits
from guess_solo.evaluation.features import Features
from guess_solo.evaluation.few_shot import FewShot
from guess_solo.evaluation.logistic import fit_logistic
from guess_solo.evaluation.scores import score_ensemble
from guess_solo.evaluation.splits import read_splits
from guess_solo.evaluation.trials import is_cross_validated, seen_with_labels, trial_of
from guess_solo.evaluation.uncertainty import score_uncertainty
from guess_solo.evaluation.verdict import NOT_TRAINED
from guess_solo.evaluation.vote import majority_vote
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import load_network, starting_network
from guess_solo.runs.using import config_for_use, fitted_labels

log = logging.getLogger(__name__)

CLASSIFIERS = ("linear", "knn")


def evaluate(
    run: Run,
    overrides: Sequence[str] = (),
    untrained: bool = False,
    data: Data | None = None,
    shots: Sequence[int] = (),
) -> dict[str, Any]:
    """The content of `evaluation.json`. One block is in memory at a time."""
    asked = [f"evaluation.shots=[{','.join(map(str, shots))}]"] if len(shots) else []
    cfg = config_for_use(run, [*overrides, *asked], data or fitted_labels(run, overrides))
    unfinished = _take_started_blocks(run, cfg)
    few_shot = _few_shot(cfg, run.read_config().data, bool(data)) if cfg.evaluation.shots else None
    train, test = read_splits(cfg, seen_with_labels(run))
    labels = torch.from_numpy(test.labels)

    def score(logits: list[dict[str, Any]]) -> dict[str, Any]:
        stacked = {name: torch.stack([block[name] for block in logits]) for name in CLASSIFIERS}
        return {
            name: score_ensemble(stacked[name], labels) | score_uncertainty(stacked[name], labels)
            for name in CLASSIFIERS
        } | ({"few_shot": few_shot.report(logits)} if few_shot else {})

    def backbones() -> Iterator[nn.Module]:
        for block in range(size):
            yield load_network(run.checkpoint_path(block), cfg)
        yield from [start] if start is not None else []

    def for_the_verdict(known: Tensor, queries: Tensor) -> dict[str, Tensor]:
        if is_crossed:
            return {"features": torch.cat([known, queries])}
        is_probe = cfg.evaluation.classifier == "probe"
        return {"features": queries} | ({} if is_probe else {"known": known.cpu()})

    def answers(blocks: list[dict[str, Any]]) -> np.ndarray:
        if is_crossed:
            return trial.answers([block["features"] for block in blocks], cfg.evaluation)
        if cfg.evaluation.classifier == "probe":
            return majority_vote(torch.stack([block["linear"] for block in blocks])).numpy()
        known, queries = (torch.stack([b[k].cpu() for b in blocks]) for k in ("known", "features"))
        bank = Features(known, torch.from_numpy(train.labels))
        return majority_vote(fit_logistic(bank, len(train.classes))(queries)).numpy()

    log.info("Scoring %d block(s)", size := cfg.ensemble.size)
    is_frozen, is_crossed = cfg.method == FROZEN, is_cross_validated(run, cfg, train, test)
    start = None if is_frozen else start_if_any(run, cfg)
    logits: list[dict[str, Any]] = classify(backbones(), train, test, cfg, for_the_verdict)
    if few_shot:
        for block, backbone in zip(logits, backbones(), strict=True):
            block |= few_shot.classify(backbone)
    own, theirs = logits[:size], logits[size:]
    trial = trial_of(train, test, [b["features"] for b in own[:1] + theirs], is_crossed, cfg)
    report = score(own)
    if untrained and (theirs or is_frozen):
        report["untrained"] = score(theirs or own)
    report["verdict"] = trial.verdict(answers(own), answers(theirs) if theirs else None)
    if is_frozen:
        report["verdict"]["answer"] = NOT_TRAINED
    report["unfinished"] = unfinished
    return report | {
        "format_version": FORMAT_VERSION,
        "method": cfg.method,
        "settings": cfg.evaluation.model_dump(),
        "data": cfg.data.values_of(Role.SOURCE)
        | {"train_images": len(train), "val_images": len(test), "classes": len(train.classes)},
    }


def start_if_any(run: Run, cfg: Config) -> nn.Module | None:
    try:
        return starting_network(run, cfg)
    except InputError as error:
        log.warning("The starting weights are gone, so they are not scored. %s", error)
        return None


def _take_started_blocks(run: Run, cfg: Config) -> list[int]:
    """Shrink the ensemble to the blocks that have a checkpoint. Return those not finished."""
    if cfg.ensemble.size > run.read_config().ensemble.size:
        run.check_finished(cfg.ensemble.size)
    paths = map(run.checkpoint_path, range(cfg.ensemble.size))
    size = len(list(itertools.takewhile(Path.exists, paths)))
    if not size:
        raise InputError(f"{run.block_path(0)} has no checkpoint yet. Resume its training.")
    unfinished = [block for block in range(cfg.ensemble.size) if not run.is_finished(block)]
    if unfinished:
        log.warning("The run is not finished. Scoring the last checkpoints of %d block(s).", size)
    cfg.ensemble.size = size
    return unfinished


def _few_shot(cfg: Config, own: Data, is_other_data: bool) -> FewShot:
    known, queries = few_shot_splits(cfg.data, bool(own.orbits) and not is_other_data)
    if own.orbits and (is_other_data or cfg.data != own):
        check_unseen([known] if queries is None else [known, queries], cfg.data, own)
    return FewShot(known, queries, cfg)

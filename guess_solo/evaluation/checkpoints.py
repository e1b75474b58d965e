"""Scores and votes checkpoints of any method, which need not belong to a run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from guess_solo.config.data import Data
from guess_solo.config.overrides import key_of
from guess_solo.config.schema import CHECKPOINT_KEY, FORMAT_VERSION, Config
from guess_solo.config.section import Role
from guess_solo.data.sources.given import Images, data_of
from guess_solo.errors import InputError
from guess_solo.evaluation.few_shot import FewShot, few_shot_splits
from guess_solo.evaluation.scores import score_protocols
from guess_solo.evaluation.splits import SplitReader, protocol_logits_of, tell_if_cut
from guess_solo.features.encoder import encoder_for
from guess_solo.models.backbones import RESNETS
from guess_solo.runs.bare import config_of, describes_backbone, network_of
from guess_solo.runs.folder import Run
from guess_solo.runs.foreign import Checkpoint
from guess_solo.runs.using import config_for_use, shots_override

log = logging.getLogger(__name__)


class _Voter(NamedTuple):
    """A checkpoint that is ready to be scored."""

    place: Path
    cfg: Config
    reader: SplitReader
    is_finished: bool


def evaluate_checkpoints(
    places: Sequence[Path], data: Images | None, overrides: Sequence[str], shots: Sequence[int] = ()
) -> dict[str, Any]:
    """The papers' protocols for each checkpoint and for their vote, as in `evaluation.json`.

    Each sees the images at its own size and normalisation. A run stands for its blocks.
    """
    files, keys = _checkpoints_at(places), set(map(key_of, overrides))
    if data is None and not keys & {"data.dataset", "data.train_path"}:
        raise InputError("Name the labelled images to score on with --data FOLDER_OR_CSV.")
    if "ensemble.size" in keys:
        raise InputError("Leave out ensemble.size, and name the checkpoints that are to vote.")
    overrides = [*overrides, *shots_override(shots)]
    voters = [_voter(place, data, overrides) for place in files]
    if unfinished := [number for number, voter in enumerate(voters) if not voter.is_finished]:
        names = ", ".join(str(voters[number].place) for number in unfinished)
        log.warning("The training of these had not finished: %s", names)

    cfg = voters[0].cfg
    train, test = voters[0].reader.splits()
    tell_if_cut(cfg.data)
    few_shot = None
    if cfg.evaluation.shots:
        known, queries = few_shot_splits(cfg.data, from_held_out=False)
        few_shot = FewShot(known, queries, cfg.evaluation.shots, voters[0].reader)

    groups, few_shot_logits = [], []
    for voter in voters:
        log.info("Scoring %s", _describe(voter))
        encoder = voter.reader.encoder
        own_train, own_test = train, test
        if _reading(voter) != _reading(voters[0]):
            own_train, own_test = voter.reader.splits()
            if few_shot or own_test.names() != test.names():
                raise InputError(
                    f"{voters[0].place} and {voter.place} read the images in different ways, so "
                    "they cannot vote here. Score them apart."
                )
        groups.append(protocol_logits_of(encoder, own_train, own_test, cfg.evaluation))
        few_shot_logits += few_shot.classify(encoder) if few_shot else []

    report = score_protocols(groups, torch.from_numpy(test.labels))
    if few_shot:
        report["few_shot"] = few_shot.report(few_shot_logits)
    counts = {"train_images": len(train), "val_images": len(test), "classes": len(train.classes)}
    return report | {
        "checkpoints": [_entry_for(voter) for voter in voters],
        "unfinished": unfinished,
        "format_version": FORMAT_VERSION,
        "settings": cfg.evaluation.model_dump(),
        "data": cfg.data.values_of(Role.SOURCE) | counts,
    }


def _checkpoints_at(places: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for place in places:
        if not place.is_dir():
            files.append(place)
        elif not Run(place).config_path.exists() and (inside := _checkpoints_near(place)):
            raise InputError(f"{place} is not a run folder. Name a checkpoint, as {inside[-1]}.")
        else:
            run = Run.open(place)
            files += map(run.checkpoint_path, range(run.config.ensemble.size))
    real = [file.resolve() for file in files]
    for file in files:
        if real.count(file.resolve()) > 1:
            raise InputError(f"{file} is named twice, and would have two votes.")
    return files


def _checkpoints_near(folder: Path) -> list[Path]:
    """solo-learn's lie up to two folders below its `checkpoint.dir`."""
    return sorted(file for depth in range(3) for file in folder.glob("*/" * depth + "*.ckpt"))


def _voter(place: Path, images: Images | None, overrides: Sequence[str]) -> _Voter:
    checkpoint = Checkpoint.read(place)
    trained = config_of(checkpoint, list(filter(describes_backbone, overrides)))
    others = [item for item in overrides if not describes_backbone(item)]
    cfg = config_for_use(trained, others, _named_data(images, trained.data, others))

    entry = checkpoint.content.get(CHECKPOINT_KEY, {})
    has_held_out = cfg.data.val_path or cfg.data.is_published
    if (entry.get("uses_labels") or cfg.method == "supcon") and not has_held_out:
        raise InputError(
            f"{place} has learnt from labels, so it must be scored on images that it has not "
            "seen. Name those with data.val_path."
        )
    centre = (cfg.data if cfg.data.is_published else trained.data).centre
    encoder = encoder_for(cfg, [network_of(checkpoint, cfg)], centre)
    reader = SplitReader(cfg.data, encoder, cfg.evaluation.affine)
    return _Voter(place, cfg, reader, entry.get("finished", True))


def _named_data(images: Images | None, trained: Data, overrides: Sequence[str]) -> Data | None:
    if images is not None:
        return data_of(images, trained.file_channels, overrides)
    # The overrides name the images. Without a data set, they are the user's own.
    is_stored = trained.dataset != "python"
    return None if is_stored else trained.model_copy(update={"dataset": "custom"})


def _reading(voter: _Voter) -> list[Any]:
    """All that decides which images a voter gets, and their pixels before they are resized."""
    data = voter.cfg.data
    files = data.bands, data.channels, data.file_checks
    return [data.values_of(Role.SOURCE), files, voter.reader.is_affine and data.affine]


def _entry_for(voter: _Voter) -> dict[str, Any]:
    return {
        "path": str(voter.place),
        "method": voter.cfg.method,
        "backbone": voter.cfg.backbone.model_dump(include={"name", "stem", "kwargs"}),
        "preprocessing": voter.reader.encoder.preprocessing.described(),
    }


def _describe(voter: _Voter) -> str:
    backbone, size = voter.cfg.backbone, voter.cfg.input_view.crop_size
    stem = f" with the {backbone.stem} stem" if backbone.name in RESNETS else ""
    return f"{voter.place}: {backbone.name}{stem}, at {size} px"

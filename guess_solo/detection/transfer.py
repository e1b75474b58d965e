"""Fine-tunes one block and scores it, or continues where that stopped."""

import contextlib
import hashlib
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from guess_solo.config.fingerprint import changed_values
from guess_solo.config.hardware import describe_hardware, keep_freed_memory
from guess_solo.config.limits import check_yaml_file
from guess_solo.config.section import Options
from guess_solo.data.pictures import RGB
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.detection import metrics
from guess_solo.detection.config import Transfer, TransferData
from guess_solo.detection.detector import create_detector
from guess_solo.detection.loading import SceneLoaders
from guess_solo.detection.module import FineTuning, PreciseBatchNorm, StepSummary
from guess_solo.detection.report import write_transfer_report
from guess_solo.detection.splits import Splits, load_splits, protocol_of
from guess_solo.errors import InputError
from guess_solo.runs.checkpoints import load_backbone, read_checkpoint
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.folder import LOCK_NAME, Run, lock
from guess_solo.solo.lightning import is_rank_zero, pl
from guess_solo.training.launching import trainer_arguments
from guess_solo.training.saving import BlockCheckpointer
from guess_solo.training.timetables import EveryFewEpochs
from guess_solo.training.tracking import Logs
from guess_solo.training.trainer import open_trainer

log = logging.getLogger(__name__)

CONFIG_NAME = "transfer.yaml"


class _Data(Options):
    data: TransferData


def transfer_config(values: Mapping[str, Any]) -> Transfer:
    """The protocol of the data's format, changed by `values`."""
    return Transfer.following(protocol_of(_Data.parse({"data": values["data"]}).data), values)


def transfer(run: Run, block: int, cfg: Transfer, out: Path) -> dict[str, Any]:
    """Return what `out/metrics.json` then holds."""
    pretraining = run.read_config()
    if block < 0 or not run.is_finished(block):
        raise InputError(f"{run.block_path(block)} is not a finished block.")
    if pretraining.data.channels != RGB:
        raise InputError(
            f"Detection takes RGB, and this run takes {pretraining.data.channels} channel(s)."
        )
    if pretraining.data.bands:
        raise InputError("Detection takes ordinary pictures, and this run takes scientific images.")
    trainer_arguments(cfg)  # Faults show before the work.
    if cfg.warmup_steps >= cfg.max_steps:
        log.warning("warmup_steps=%d lasts through the whole run. Lower it.", cfg.warmup_steps)
    check_writable(out / CONFIG_NAME)
    keep_freed_memory(cfg)
    backbone, splits = load_backbone(run.checkpoint_path(block)), load_splits(cfg.data, cfg.task)
    origin = {"backbone": _digest(backbone), "annotations": splits.digest()}
    pl.seed_everything(cfg.seed, verbose=False)
    steps = Preprocessing.of(pretraining.augmentations[0], 1)
    detector = create_detector(backbone, steps, len(splits.classes), cfg)

    with lock(out) if is_rank_zero() else contextlib.nullcontext():
        if is_rank_zero():
            _claim(out, cfg, origin)
        log.info(
            "%s (%s) on %d images of %d classes, with %d held out; %s",
            *(cfg.task.capitalize(), cfg.architecture.upper(), len(splits.train)),
            *(len(splits.classes), len(splits.held_out), describe_hardware(cfg)),
        )
        part = f"block-{block}/{out.name}"
        logs = Logs(out, pretraining.name, part, cfg.model_dump(mode="json") | {"block": block})
        scores, predictions = _fit_and_test(FineTuning(detector, splits.classes, cfg), splits, logs)
        if is_rank_zero():
            write_text(out / "metrics.json", json.dumps(scores, indent=2) + "\n")
            title = f"{pretraining.name}, block-{block}: {cfg.task}"
            write_transfer_report(out, title, cfg, scores, splits.held_out, predictions)
    return scores


def _fit_and_test(
    module: FineTuning, splits: Splits, logs: Logs
) -> tuple[dict[str, Any], metrics.Predictions]:
    cfg, checkpoint = module.cfg, logs.folder / "last.ckpt"
    if start := checkpoint if checkpoint.exists() else None:
        log.info("Continuing after step %d", read_checkpoint(checkpoint)["global_step"])
    flags = cfg.model_dump(include={"max_steps", "accumulate_grad_batches", "log_every_n_steps"})
    flags["max_epochs"] = math.ceil(cfg.max_steps / cfg.checkpoint_steps)
    callbacks = [PreciseBatchNorm(), BlockCheckpointer(checkpoint, EveryFewEpochs(1))]
    data = SceneLoaders(splits, cfg)
    with open_trainer(cfg, logs, StepSummary(), callbacks, **flags) as trainer:
        trainer.fit(module, datamodule=data, ckpt_path=start, weights_only=True)
        trainer.test(
            module, datamodule=data, ckpt_path=checkpoint, verbose=False, weights_only=True
        )
        predictions = [module.predictions[index] for index in range(len(splits.held_out))]
        scores = _score(splits, predictions, cfg) if is_rank_zero() else {}
        figures = {f"val_{key}": value for key, value in scores.items() if isinstance(value, float)}
        for logger in trainer.loggers:
            logger.log_metrics(figures, cfg.max_steps)
            logger.save()
    return scores, predictions


def _score(splits: Splits, predictions: metrics.Predictions, cfg: Transfer) -> dict[str, Any]:
    samples, masks = splits.held_out, None
    if splits.format == "voc":
        area = metrics.eleven_point if cfg.voc_ap == "11_point" else metrics.all_point
        rules, boxes = f"VOC, {cfg.voc_ap}", metrics.voc_precisions(samples, predictions, area)
    else:
        rules, boxes = "COCO, 101_point", metrics.coco_precisions(samples, predictions, "bbox")
    if cfg.task == "segmentation":
        masks = metrics.coco_precisions(samples, predictions, "segm")
    data = {"train_images": len(splits.train), "val_images": len(samples)}
    return metrics.summarise(boxes, masks) | {"definition": rules.replace("_", "-"), "data": data}


def _digest(backbone: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in backbone.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:12]


def _claim(out: Path, cfg: Transfer, origin: dict[str, str]) -> None:
    """Store the config, unless that would mix two transfers or overwrite other files."""
    path = out / CONFIG_NAME
    if not path.exists() and any(entry.name != LOCK_NAME for entry in out.iterdir()):
        raise InputError(f"{out} holds other files than a transfer's. Name another --out.")
    if (out / "last.ckpt").exists():
        check_yaml_file(path)
        try:
            stored = yaml.safe_load(path.read_bytes())
            old = stored.pop("origin") | Transfer.parse(stored).deciding_values()
        except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged.") from error
        if changes := changed_values(old, origin | cfg.deciding_values()):
            raise InputError(
                f"{out} holds another transfer ({changes}). Name another --out, or undo the change."
            )
    values = cfg.model_dump(mode="json") | {"origin": origin}
    write_text(path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))

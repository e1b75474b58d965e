"""Writes backbones in forms that load without this package."""

import copy
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import nn

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.export import card, onnx
from guess_solo.classify.export.classifier import classifier_model
from guess_solo.classify.export.detectron2 import write_detectron2
from guess_solo.config.hardware import FAST
from guess_solo.config.schema import Config
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.errors import InputError, NoLabels, require_extra, suggest
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.files import replacing, write_text
from guess_solo.runs.licences import licences_of

log = logging.getLogger(__name__)

ONE_BACKBONE = ("torchvision", "timm", "safetensors", "detectron2")
FORMATS = (*ONE_BACKBONE, "onnx", "onnx-classifier")


class Networks(NamedTuple):
    cfg: Config
    backbones: Sequence[nn.Module]
    preprocessing: Preprocessing


def files_of(kind: str, out: Path) -> list[Path]:
    beside = ("yaml",) if kind == "detectron2" else ("md", "json") * (kind in ONE_BACKBONE)
    return [out, *(Path(f"{out}.{suffix}") for suffix in beside)]


def export(
    networks: Networks,
    kind: str,
    out: Path,
    block: int | None,
    classifier: Callable[[], Classifier],
) -> list[Path]:
    """Write a format's files. Without a `block`, ONNX takes all blocks and the others block 0."""
    if kind not in FORMATS:
        raise InputError(f"The formats are {', '.join(FORMATS)}.{suggest(kind, FORMATS)}")
    if block is not None and block not in range(len(networks.backbones)):
        raise InputError(f"There is no block {block}: the last is {len(networks.backbones) - 1}.")
    if kind in ONE_BACKBONE:
        files = _write_block(networks, kind, out, block or 0)
        if (count := len(networks.backbones)) > 1:
            log.info("This is block-%d of %d. --block chooses another.", block or 0, count)
        return files

    require_extra("onnx", "onnxscript")
    chosen = networks.backbones if block is None else [networks.backbones[block]]
    backbones, voters = [copy.deepcopy(backbone).cpu() for backbone in chosen], None
    steps = networks.preprocessing
    if kind == "onnx-classifier":
        if block is not None:
            raise InputError("onnx-classifier holds all blocks. Leave out --block.")
        is_fast = networks.cfg.evaluation.precision == FAST
        return _saved(classifier_model(backbones, classifier(), steps, is_fast), networks.cfg, out)
    try:
        voters = classifier() if block is None else None
    except NoLabels as error:
        log.warning("The model will give features only. %s", error)
    return _saved(onnx.batch_model(backbones, voters, steps), networks.cfg, out)


def _saved(model: Any, cfg: Config, out: Path) -> list[Path]:
    with replacing(out) as draft:
        draft.write_bytes(onnx.with_metadata(model, licences=licences_of(cfg)).SerializeToString())
    return [out]


def _write_block(networks: Networks, kind: str, out: Path, block: int) -> list[Path]:
    cfg, backbone = networks.cfg, networks.backbones[block]
    if kind == "detectron2":
        return write_detectron2(
            backbone, cfg.backbone, networks.preprocessing, licences_of(cfg), out
        )
    text = card.model_card(cfg, backbone, block, networks.preprocessing, kind, out.name)
    weights = {key: value.cpu().contiguous() for key, value in backbone.state_dict().items()}
    settings = {
        "backbone": cfg.backbone.model_dump(include={"name", "stem", "kwargs"}),
        "preprocessing": networks.preprocessing.described(),
        "licences": licences_of(cfg),
    }
    if kind == "safetensors":
        metadata = {"format": "pt"} | {key: json.dumps(value) for key, value in settings.items()}
        with replacing(out) as draft:
            draft.write_bytes(safetensors.torch.save(weights, metadata))
    else:
        write_plain(weights, out)

    files = files_of(kind, out)
    for path, content in zip(files[1:], (text, json.dumps(settings, indent=2) + "\n"), strict=True):
        write_text(path, content)
    return files

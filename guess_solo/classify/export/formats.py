"""Writes backbones in forms that load without this package."""

import copy
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import nn

from guess_solo.classify.classifier import check_output
from guess_solo.classify.export import card, onnx
from guess_solo.classify.export.classifier import classifier_model
from guess_solo.classify.export.decision import card_for, card_path, decision_for
from guess_solo.classify.export.detectron2 import write_detectron2
from guess_solo.classify.fitting import classifier_in_use, describe, fit, keep
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.predicting import Bounds
from guess_solo.config.hardware import FAST
from guess_solo.config.schema import Config
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.sources.given import Images
from guess_solo.errors import InputError, NoLabels, Question, require_extra, suggest
from guess_solo.models.descriptors import Described
from guess_solo.models.quantised import OLDEST_RUNTIME
from guess_solo.runs.checkpoints import write_plain
from guess_solo.runs.files import replacing, write_json, write_text
from guess_solo.runs.licences import licences_of
from guess_solo.runs.outputs import writing

log = logging.getLogger(__name__)

ONE_BACKBONE = ("torchvision", "timm", "safetensors", "detectron2")
FORMATS = (*ONE_BACKBONE, "onnx", "onnx-classifier")


class Networks(NamedTuple):
    cfg: Config
    backbones: Sequence[nn.Module]
    preprocessing: Preprocessing


def files_of(kind: str, out: Path) -> list[Path]:
    """The export itself, and the files that are written beside it."""
    if kind == "detectron2":
        return [out, Path(f"{out}.yaml")]
    if kind in ONE_BACKBONE:
        return [out, card_path(out), Path(f"{out}.json")]
    return [out]


def export(
    loaded: LoadedRun, kind: str, out: Path, block: int | None, data: Images | None, bounds: Bounds
) -> list[Path]:
    """Write a format's files. Without a `block`, ONNX takes all blocks and the others block 0."""
    if kind not in FORMATS:
        raise InputError(f"The formats are {', '.join(FORMATS)}.{suggest(kind, FORMATS)}")
    if loaded.cfg.teacher.joined and kind in ONE_BACKBONE:
        log.warning("%s holds the student alone. The ONNX formats hold the teacher too.", kind)
        loaded = LoadedRun(loaded.run, [*loaded.overrides, "teacher.joined=false"], loaded.given)
    files = files_of(kind, out)
    if bounds.max_error or bounds.false_alarms:
        if kind in ONE_BACKBONE or block is not None:
            raise InputError("Only an ONNX file of all blocks has a classifier that can decide.")
        files.append(card_path(out))
    for file in files:
        check_output(file, loaded.run, loaded.overrides, data)
    backbones = loaded.networks
    if isinstance(backbones[0], Described) and kind in ONE_BACKBONE:
        log.warning("%s holds the plain network. The ONNX formats add the descriptors.", kind)
        backbones = [backbones[0].network]
    networks = Networks(loaded.cfg, backbones, loaded.encoder.preprocessing)
    if block is not None and block not in range(len(networks.backbones)):
        raise InputError(f"There is no block {block}: the last is {len(networks.backbones) - 1}.")
    with writing(*files):
        if kind not in ONE_BACKBONE:
            _write_onnx(loaded, networks, kind, out, block, data, bounds)
            return files
        files = _write_block(networks, kind, out, block or 0)
    if len(backbones) > 1:
        log.info("This is block-%d of %d. --block chooses another.", block or 0, len(backbones))
    return files


def _write_onnx(
    loaded: LoadedRun,
    networks: Networks,
    kind: str,
    out: Path,
    block: int | None,
    data: Images | None,
    bounds: Bounds,
) -> None:
    require_extra("onnx", "onnxscript")
    if kind == "onnx-classifier" and block is not None:
        raise InputError("onnx-classifier holds all blocks. Leave out --block.")
    classifier = None
    if block is None:
        labels = loaded.labelled(data)
        try:
            classifier = fit(loaded, labels) if labels else classifier_in_use(loaded)
            log.info("%s", describe(classifier))
        except (NoLabels, Question) as error:
            if kind == "onnx-classifier" or labels or bounds.max_error or bounds.false_alarms:
                raise
            log.warning("The model will give features only. %s", error)

    decision = classifier and decision_for(loaded, classifier, bounds)
    cut = decision.cut if decision else None
    if classifier and classifier.patch_head:
        closer = loaded.encoder_of(classifier)
        networks = Networks(networks.cfg, closer.networks, closer.preprocessing)
    chosen = networks.backbones if block is None else [networks.backbones[block]]
    backbones = [copy.deepcopy(backbone).cpu() for backbone in chosen]
    if classifier and kind == "onnx-classifier":
        is_fast = networks.cfg.evaluation.precision == FAST
        model = classifier_model(backbones, classifier, networks.preprocessing, is_fast, cut)
    else:
        model = onnx.batch_model(backbones, classifier, networks.preprocessing, cut)
    if classifier and data is not None:
        keep(loaded, classifier)
    model = onnx.with_metadata(model, licences=licences_of(networks.cfg))
    with replacing(out) as draft:
        draft.write_bytes(model.SerializeToString())
    log.info("The file needs ONNX Runtime %s or later.", OLDEST_RUNTIME)
    if classifier and decision:
        write_text(card_path(out), card_for(loaded, classifier, decision, out))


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

    files = _, text_path, settings_path = files_of(kind, out)
    write_text(text_path, text)
    write_json(settings_path, settings)
    return files

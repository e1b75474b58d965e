"""Writes a ResNet as Detectron2 names its weights, with the settings that they need."""

import logging
import pickle
import re
from pathlib import Path

import yaml
from torch import nn

from guess_solo.config.schema import Backbone
from guess_solo.data.pictures import RGB
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.errors import InputError
from guess_solo.models.backbones import RESNETS
from guess_solo.runs.files import replacing, write_text

log = logging.getLogger(__name__)

RENAMINGS = (
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"^(?!res)", "stem."),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)


def write_detectron2(
    backbone: nn.Module,
    settings: Backbone,
    steps: Preprocessing,
    licences: dict[str, str],
    out: Path,
) -> list[Path]:
    """Write the weights to `out`, and a config beside it. Returns both files."""
    is_standard_resnet = settings.name in RESNETS and settings.stem == "standard"
    is_unchanged = settings.kwargs.keys() <= {"zero_init_residual"}
    takes_rgb = len(steps.mean) == RGB and steps.bands is None
    if not (is_standard_resnet and is_unchanged and takes_rgb):
        raise InputError(
            f"Detectron2 takes {', '.join(RESNETS)} with the standard stem and no other change, "
            f"and this is {settings.name} with the {settings.stem} stem. "
            "guess-solo transfer takes more."
        )
    if out.suffix != ".pkl":
        raise InputError(
            f"Detectron2 tells this format by its suffix. Name a .pkl file, not {out}."
        )

    weights = {_rename(key): value.cpu().numpy() for key, value in backbone.state_dict().items()}
    content = {
        "model": weights,
        "__author__": "guess-solo",
        "matching_heuristics": True,
        "licences": licences,
    }
    with replacing(out) as draft:
        draft.write_bytes(pickle.dumps(content, protocol=4))

    depth = int(settings.name.removeprefix("resnet"))
    if depth < 50:
        log.warning("Use FPN: Detectron2's C4 head has bottlenecks, unlike %s.", settings.name)
    model = {
        "WEIGHTS": str(out),
        "PIXEL_MEAN": [round(255 * value, 4) for value in steps.mean],
        "PIXEL_STD": [round(255 * value, 4) for value in steps.std],
        "RESNETS": {
            "DEPTH": depth,
            "RES2_OUT_CHANNELS": 64 if depth < 50 else 256,
            "STRIDE_IN_1X1": False,
        },
    }
    config_file = out.with_name(f"{out.name}.yaml")
    write_text(config_file, yaml.safe_dump({"MODEL": model, "INPUT": {"FORMAT": "RGB"}}))
    return [out, config_file]


def _rename(key: str) -> str:
    for pattern, replacement in RENAMINGS:
        key = re.sub(pattern, replacement, key)
    return key

"""The weights that a backbone starts from, if they are not random."""

import contextlib
import itertools
import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from guess_solo.config.schema import CHECKPOINT_KEY, Config
from guess_solo.errors import InputError, NoWeights
from guess_solo.models.backbones import RESNETS, Stem
from guess_solo.runs.checkpoints import load_exactly, read_foreign_checkpoint, weights_under
from guess_solo.runs.folder import Run
from guess_solo.runs.licences import warn_of_licence
from guess_solo.solo.backbones import Architecture

HEADS = ("fc.", "head.", "head_dist.", "classifier.")
"""How the keys of the classifiers in torchvision's and timm's weights begin."""


def start_from_pretrained(cfg: Config, *backbones: nn.Module, block: int = 0) -> None:
    name, path = cfg.backbone.name, cfg.backbone.checkpoint
    if path or cfg.backbone.pretrained:
        weights = (
            _backbone_weights(starting_file(path, block))[0]
            if path
            else timm_weights(Architecture.of(cfg), cfg.backbone.weights)
        )
        for backbone in backbones:
            expected = backbone.state_dict()
            counters = {k: v for k, v in expected.items() if k.endswith("num_batches_tracked")}
            wanted = {k: v for k, v in weights.items() if k in expected or not k.startswith(HEADS)}
            load_exactly(
                backbone, counters | wanted, f"{path or 'timm'}'s weights do not fit {name}"
            )


def is_run_folder(path: object) -> bool:
    return isinstance(path, str) and Run(Path(path).expanduser()).config_path.is_file()


def starting_file(checkpoint: str, block: int = 0) -> Path:
    """The file that a block starts from. Of a run, that is its block of the same number.

    If the run has fewer blocks, they are taken again in turn.
    """
    if not is_run_folder(checkpoint):
        return Path(checkpoint)
    paths = map(Run(Path(checkpoint)).checkpoint_path, itertools.count())
    started = list(itertools.takewhile(Path.exists, paths))
    if not started:
        raise InputError(f"{checkpoint} has no checkpoint yet.")
    return started[block % len(started)]


def untrained_backbone(cfg: Config) -> nn.Module:
    """The weights that block 0 started from."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(cfg.seed)
        backbone = Architecture.of(cfg).build()
    start_from_pretrained(cfg, backbone)
    return backbone


def stem_of(path: Path) -> Stem:
    """The stem that a file's weights were trained with. Another would load, and mislead."""
    weights, settings = _backbone_weights(path)
    if stem := settings.get("backbone", {}).get("stem"):
        return stem
    is_small = "conv1.weight" in weights and weights["conv1.weight"].shape[-1] == 3
    return "solo" if is_small else "standard"


def statistics_of(path: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the deviation that the weights were trained with. Empty if it is not known."""
    settings = _backbone_weights(path)[1]
    view = settings.get("preprocessing") or settings.get("augmentations", [{}])[0]
    return tuple(view.get("mean") or ()), tuple(view.get("std") or ())


def _backbone_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A file's backbone weights and, if we wrote it, the config that they belong to."""
    content = read_foreign_checkpoint(path)
    for prefix in ("backbone.", "encoder."):  # solo-learn's main branch, and its release.
        if weights := weights_under(prefix, content):
            return weights, content.get(CHECKPOINT_KEY, {}).get("config", {})
    plain = next((content[key] for key in ("state_dict", "model") if key in content), content)
    if not isinstance(plain, dict) or not plain or not all(map(torch.is_tensor, plain.values())):
        raise InputError(f"{path} is neither a solo-learn checkpoint nor a plain state dict.")
    settings, metadata, beside = {}, content.get("metadata"), Path(f"{path}.json")
    for key in ("backbone", "preprocessing"):  # Of our own export.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            settings[key] = dict(
                json.loads(metadata[key]) if metadata else json.loads(beside.read_bytes())[key]
            )
    weights = {re.sub(r"^(module\.|_orig_mod\.)+", "", str(k)): v for k, v in plain.items()}
    return weights, settings


def timm_weights(architecture: Architecture, file: str | None) -> dict[str, Tensor]:
    """A network's pretrained weights, from the Hugging Face Hub or from a `file` of the Hub's."""
    name = architecture.name
    warn_of_licence(name)  # Refuses a name that has no weights.
    if file and not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    try:
        weights = _loaded_by_timm(architecture, file, seed=0)
        # timm leaves random whatever a file lacks, and says nothing.
        again = _loaded_by_timm(architecture, file, seed=1) if file else {}
        for key in again:
            if not torch.equal(weights[key], again[key]):
                raise ValueError(f"it lacks {key}.")
        return weights
    except Exception as error:  # The hub's client has many kinds.
        reason = str(error.__cause__ if isinstance(error, InputError) else error).strip()
        reason = reason.partition("\n")[0]
        if file:
            raise InputError(f"{file} does not hold timm's weights for {name}: {reason}") from error
        raise NoWeights(f"Cannot get timm's weights for {name}: {reason}") from error


def _loaded_by_timm(architecture: Architecture, file: str | None, seed: int) -> dict[str, Tensor]:
    import timm

    overlay = {"file": file, "custom_load": False}  # An older timm would expect some as .npz.
    source: dict[str, Any] = {"pretrained_cfg_overlay": overlay} if file else {}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if architecture.name not in RESNETS:
            return architecture.build(pretrained=True, **source).state_dict()
        # timm's have the keys and the layers of torchvision's.
        source |= {"in_chans": architecture.channels, "num_classes": 0}
        return timm.create_model(architecture.name, True, **source).state_dict()

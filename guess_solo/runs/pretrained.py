"""The weights that a backbone starts from, if they are not random."""

import contextlib
import copy
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from guess_solo.config.data import IMAGENET_STATISTICS
from guess_solo.config.provenance import Provenance
from guess_solo.config.schema import Config
from guess_solo.config.teacher import Named
from guess_solo.errors import InputError, NoWeights
from guess_solo.models.backbones import RESNETS, has_timm_weights, pretrained_settings
from guess_solo.models.sizes import Size
from guess_solo.models.teachers import Statistics
from guess_solo.runs.checkpoints import load_exactly
from guess_solo.runs.folder import Run
from guess_solo.runs.foreign import Checkpoint, provenance_of, split_prefix
from guess_solo.runs.licences import warn_of_licence
from guess_solo.solo.backbones import Architecture


def start_from_pretrained(cfg: Config, *backbones: nn.Module, block: int = 0) -> None:
    if cfg.backbone.checkpoint or cfg.backbone.pretrained:
        weights = starting_weights(cfg, block)
        for backbone in backbones:
            load_exactly(backbone, weights, f"The starting weights do not fit {cfg.backbone.name}")


def starting_weights(cfg: Config, block: int = 0) -> dict[str, Tensor]:
    """The weights of `backbone.checkpoint`, or else timm's."""
    architecture, checkpoint = Architecture.of(cfg), cfg.backbone.checkpoint
    if not checkpoint:
        return timm_weights(architecture, cfg.backbone.weights)
    return Checkpoint.read(starting_file(checkpoint, block)).backbone(architecture).state_dict()


def own_provenance(network: str) -> Provenance | None:
    """How the file of `NAME=FILE` was trained. None for weights that are as timm has them."""
    name, file = Named.parse(network)
    if not file:
        return None
    provenance = provenance_of(_existing(file), name)
    is_as_timms = not provenance.name and provenance.stem == "standard" and has_timm_weights(name)
    return None if is_as_timms else provenance


def _existing(file: str) -> str:
    if not split_prefix(file)[0].is_file():
        raise InputError(f"There is no file {file}.")
    return file


def named_architecture(
    name: str, size: Size, channels: int, provenance: Provenance | None
) -> Architecture:
    if provenance is None:
        return Architecture(name, size, channels=channels)
    stem, kwargs = provenance.stem or "standard", provenance.kwargs_for(name)
    return Architecture(name, provenance.size or size, stem, channels, kwargs, provenance.method)


def named_statistics(name: str, provenance: Provenance | None) -> Statistics:
    """The normalisation that a network's weights expect. If nothing tells, it is ImageNet's."""
    if provenance and provenance.mean and provenance.std:
        return provenance.mean, provenance.std
    if provenance and not has_timm_weights(name):
        return IMAGENET_STATISTICS
    settings = pretrained_settings(name)
    return settings.mean, settings.std


def named_weights(
    architecture: Architecture, file: str | None, provenance: Provenance | None
) -> dict[str, Tensor]:
    """The weights of `NAME[=FILE]`, given its `own_provenance`."""
    if file and provenance:
        return Checkpoint.read(file).backbone(architecture).state_dict()
    return timm_weights(architecture, file)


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


def timm_weights(architecture: Architecture, file: str | None) -> dict[str, Tensor]:
    """A network's pretrained weights, from the Hugging Face Hub or from a `file`.

    timm fits them to the image size and the channels, and knows their makers' names for them.
    """
    name = architecture.name
    warn_of_licence(name)  # Refuses a name that has no weights.
    if file:
        return _from_file(architecture, Checkpoint.read(_existing(file)))
    try:
        return _loaded_by_timm(architecture, {}, seed=0)
    except Exception as error:  # The hub's client has many kinds.
        reason = str(error.__cause__ if isinstance(error, InputError) else error).strip()
        reason = reason.partition("\n")[0]
        raise NoWeights(f"Cannot get timm's weights for {name}: {reason}") from error


def _from_file(architecture: Architecture, checkpoint: Checkpoint) -> dict[str, Tensor]:
    with torch.random.fork_rng(devices=[]):
        network = architecture.build()
    if weights := checkpoint.weights_for(network):
        return weights

    named = checkpoint.weights_named_as(network, architecture.name)
    source = {"state_dict": named} if named else {"file": str(checkpoint.path)}
    try:
        with _timm_silenced():  # It leaves random whatever a file lacks, and lists all the rest.
            weights, again = (_loaded_by_timm(architecture, source, seed) for seed in (0, 1))
    except Exception as error:  # Each model's conversion fails in its own way.
        raise InputError(checkpoint.describe_misfit(network, architecture.name)) from error
    if not all(torch.equal(weights[key], again[key]) for key in weights):
        raise InputError(checkpoint.describe_misfit(network, architecture.name))
    return weights


@contextlib.contextmanager
def _timm_silenced() -> Iterator[None]:
    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _loaded_by_timm(
    architecture: Architecture, source: dict[str, Any], seed: int
) -> dict[str, Tensor]:
    import timm

    arguments: dict[str, Any] = {}
    if source:  # An older timm would expect some files as .npz.
        arguments["pretrained_cfg_overlay"] = copy.deepcopy(source) | {"custom_load": False}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if architecture.name not in RESNETS:
            return architecture.build(pretrained=True, **arguments).state_dict()
        # timm's have the keys and the layers of torchvision's.
        arguments |= {"in_chans": architecture.channels, "num_classes": 0}
        return timm.create_model(architecture.name, True, **arguments).state_dict()

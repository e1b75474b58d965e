"""The networks that give a run's features: its blocks, any teachers, and where they started."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from guess_solo.config.schema import Config
from guess_solo.config.teacher import Named, Teacher, is_run
from guess_solo.errors import InputError
from guess_solo.models.descriptors import Described, Folded, Undescribed
from guess_solo.models.projection import Projection
from guess_solo.models.sizes import Size
from guess_solo.models.teachers import Joined, Refitted, Statistics, Teachers
from guess_solo.runs.checkpoints import (
    backbone_in,
    load_exactly,
    read_checkpoint,
    read_plain,
    weights_under,
)
from guess_solo.runs.folder import Run
from guess_solo.runs.foreign import Checkpoint
from guess_solo.runs.pretrained import (
    named_architecture,
    named_statistics,
    named_weights,
    starting_file,
    untrained_backbone,
)

TEACHERS_KEY, CENTRE_KEY = "target.teachers.", "statistics.running_mean"
"""Where the checkpoint of a student holds its teachers, and the mean of its own features."""
DESCRIPTORS_KEY = "descriptors"


def load_network(path: Path, cfg: Config, snapshot: Path | None = None) -> nn.Module:
    """A block's backbone, with any descriptors or joined teachers. It takes `cfg.input_view`."""
    checkpoint = read_checkpoint(path)
    if snapshot:
        checkpoint["state_dict"] |= read_plain(snapshot)["state_dict"]
    return network_in(checkpoint, path, cfg)


def network_in(checkpoint: dict[str, Any], path: Path, cfg: Config) -> nn.Module:
    backbone = backbone_in(checkpoint, path)
    if DESCRIPTORS_KEY in checkpoint:
        return _described(backbone, checkpoint[DESCRIPTORS_KEY], path)
    if not cfg.teacher.joined:
        return backbone
    if CENTRE_KEY not in checkpoint["state_dict"]:
        raise InputError(f"teacher.joined needs a run of distil, and this is of {cfg.method}.")
    size, centre = cfg.augmentations[0].crop_size, checkpoint["state_dict"][CENTRE_KEY]
    teachers = _teachers_in(checkpoint, path, cfg)
    return Joined(teachers, backbone, size, centre, cfg.teacher.student_share)


def _described(backbone: nn.Module, fitted: dict[str, Tensor], path: Path) -> Described:
    described = Described(backbone, [len(fitted[f"{grid}.mean"]) for grid in ("middle", "last")])
    if any(key.startswith("projection.") for key in fitted):
        described.shorten(Projection(described.groups))
    weights = fitted | backbone.state_dict(prefix="network.")
    load_exactly(described, weights, f"{path} does not fit its descriptors")
    return described


def starting_network(network: nn.Module, cfg: Config) -> nn.Module:
    """What a user would have without a block's training. For a joined one, that is its teacher."""
    if isinstance(network, Described):
        return Undescribed(network)
    if cfg.backbone.checkpoint and (cfg.method == "finetune" or isinstance(network, Joined)):
        start = Checkpoint.read(source := starting_file(cfg.backbone.checkpoint)).content
        is_joined = cfg.teacher.joined and CENTRE_KEY in start.get("state_dict", {})
        if is_joined or DESCRIPTORS_KEY in start:
            return load_network(source, cfg)
    if not isinstance(network, Joined):
        return untrained_backbone(cfg)
    teachers = network.teachers
    return teachers if len(teachers.networks) > 1 else teachers.networks[0]


def _teachers_in(checkpoint: dict[str, Any], path: Path, cfg: Config) -> Teachers:
    first = cfg.augmentations[0]
    teachers = build_teachers(cfg.teacher, first.crop_size, (first.mean, first.std))
    weights = weights_under(TEACHERS_KEY, checkpoint)
    load_exactly(teachers, weights, f"{path} does not fit the teachers that it names")
    return teachers


def build_teachers(teacher: Teacher, view_size: Size, given: Statistics) -> Teachers:
    """Teachers of images normalised as `given`. Only runs have weights before `fetch_weights`."""
    if not teacher.networks:
        raise InputError("Name a timm model or a finished run in teacher.networks.")
    networks: list[Refitted] = []
    with torch.random.fork_rng(devices=[]):
        for network in teacher.networks:
            if is_run(network):
                networks += _blocks(Run(Path(network)), given)
            else:
                networks.append(_named(network, teacher, view_size, given))
    return Teachers(networks)


def fetch_weights(teachers: Teachers, teacher: Teacher) -> None:
    named = (network for network in teacher.networks if not is_run(network))
    lacking = [network for network in teachers.networks if isinstance(network, _Named)]
    for network, refitted in zip(named, lacking, strict=True):
        (name, file), provenance = Named.parse(network), teacher.provenance_of(network)
        architecture = named_architecture(name, refitted.size, len(refitted.scale), provenance)
        weights = named_weights(architecture, file, provenance)
        load_exactly(refitted.network, weights, f"The weights do not fit {name}")


class _Named(Refitted):
    pass


def _named(network: str, teacher: Teacher, view_size: Size, given: Statistics) -> Refitted:
    name, provenance = Named.parse(network).name, teacher.provenance_of(network)
    channels = len(given[0])
    architecture = named_architecture(name, teacher.size or view_size, channels, provenance)
    mean, std = named_statistics(name, provenance)
    wants = (mean, std) if len(mean) == channels else given
    return _Named(architecture.build(), architecture.size, given, wants)


def _blocks(run: Run, given: Statistics) -> Sequence[Refitted]:
    cfg = run.read_config()
    run.check_finished(cfg.ensemble.size)
    if cfg.data.channels != len(given[0]):
        raise InputError(f"{run.path} takes {cfg.data.channels} channel(s), not {len(given[0])}.")
    view, paths = cfg.input_view, map(run.checkpoint_path, range(cfg.ensemble.size))
    wants = view.mean, view.std
    # A student's targets are standardised one by one, so a wide descriptor would drown the rest.
    loaded = (load_network(path, cfg) for path in paths)
    networks = (Folded(n) if isinstance(n, Described) else n for n in loaded)
    return [Refitted(network, view.crop_size, given, wants) for network in networks]

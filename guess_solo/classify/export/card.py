"""The model card beside exported weights, with a program that loads them."""

import inspect

import jinja2
from torch import nn

from guess_solo.config.schema import Config
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.errors import InputError
from guess_solo.models.backbones import OURS, RESNETS, timm_arguments
from guess_solo.models.small import conv_block
from guess_solo.runs.licences import licences_of


def model_card(
    cfg: Config, backbone: nn.Module, block: int, steps: Preprocessing, kind: str, file: str
) -> str:
    name, library = cfg.backbone.name, _library(cfg.backbone.name, kind)
    arguments = cfg.backbone.kwargs
    if library == "timm":
        # A torchvision ResNet's own arguments only decide its initial weights.
        arguments = timm_arguments(name, steps.crop, cfg.data.channels) | (
            {} if name in RESNETS else arguments
        )

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["python"] = repr
    environment.filters["source"] = inspect.getsource
    return environment.get_template("card.md").render(
        cfg=cfg,
        licences=licences_of(cfg),
        block=block,
        features=backbone.num_features,
        steps=steps,
        kind=kind,
        file=file,
        library=library,
        arguments="".join(f", {key}={value!r}" for key, value in arguments.items()),
        padding={"small": 1, "solo": 2}.get(cfg.backbone.stem or "") if name in RESNETS else None,
        definitions=[conv_block, *reversed(OURS[name].__mro__[:-2])] if name in OURS else [],
    )


def _library(name: str, kind: str) -> str | None:
    """The library that builds the network: torchvision, timm, torch, or None for solo-learn."""
    able = {"torchvision": name in RESNETS, "torch": name in OURS}
    if kind == "timm" or not able.get(kind, any(able.values())):
        import timm

        able["timm"] = timm.is_model(name)
    if kind == "safetensors":
        return next((library for library, is_able in able.items() if is_able), None)
    if not able[kind]:
        others = [*(["timm"] if able["timm"] else []), "safetensors", "onnx"]
        raise InputError(f"{kind} has no {name} to load this into. Use {' or '.join(others)}.")
    return kind

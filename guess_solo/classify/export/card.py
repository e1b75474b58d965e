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
    """The card's Markdown, for the weights of one `block` in a `file` of the format `kind`."""
    name = cfg.backbone.name
    library = _library(name, kind)
    arguments = cfg.backbone.kwargs
    if library == "timm":
        # A torchvision ResNet's own arguments only decide its initial weights.
        own_arguments = {} if name in RESNETS else arguments
        arguments = timm_arguments(name, steps.crop, cfg.data.channels) | own_arguments

    stem_padding, definitions = None, []
    if name in RESNETS:
        stem_padding = {"small": 1, "solo": 2}.get(cfg.backbone.stem or "")
    if name in OURS:
        own_classes = OURS[name].__mro__[:-2]  # Without nn.Module and object.
        definitions = [conv_block, *reversed(own_classes)]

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
        padding=stem_padding,
        definitions=definitions,
    )


def _library(name: str, kind: str) -> str | None:
    """The library that builds the network: torchvision, timm, torch, or None for solo-learn."""
    if name in RESNETS and kind in ("torchvision", "safetensors"):
        return "torchvision"
    if name in OURS and kind in ("torch", "safetensors"):
        return "torch"

    import timm

    is_in_timm = timm.is_model(name)
    if is_in_timm and kind in ("timm", "safetensors"):
        return "timm"
    if kind == "safetensors":
        return None
    others = "timm or safetensors or onnx" if is_in_timm else "safetensors or onnx"
    raise InputError(f"{kind} has no {name} to load this into. Use {others}.")

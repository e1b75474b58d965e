"""One ONNX file from an image's pixels, at any size, to the name of its class."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.export.batching import take_batches
from guess_solo.classify.export.onnx import (
    ANSWER_OUTPUTS,
    STRANGENESS_OUTPUTS,
    VotingGraph,
    traced,
    with_metadata,
)
from guess_solo.classify.good_images import verdicts
from guess_solo.config.bands import Bands
from guess_solo.data.bands import LARGEST
from guess_solo.data.classes import SEPARATOR
from guess_solo.data.pictures import RGB, WHITE
from guess_solo.data.preprocessing import MAX_ASPECT_RATIO, Preprocessing
from guess_solo.errors import InputError
from guess_solo.features.engines import driven_by, engines_for
from guess_solo.models import quantised
from guess_solo.models.grids import Engine
from guess_solo.models.sizes import cubic, sides

PLACEHOLDER_DOMAIN = "guess_solo"
FIXED_POINT = 2**22
"""Pillow's resizing weights are whole multiples of one over this, and ours must round alike."""


class FromPixels(nn.Module):
    """`Preprocessing` in operations that hold for any height and width, and then the vote."""

    def __init__(self, voters: VotingGraph, steps: Preprocessing) -> None:
        super().__init__()
        self.voters, self.steps = voters, steps
        is_ranking = "vote" not in voters.outputs
        self.outputs: tuple[str, ...] = (
            STRANGENESS_OUTPUTS if is_ranking else ("vote", *ANSWER_OUTPUTS)
        )
        if voters.cut is not None:
            self.outputs += voters.outputs[-1:]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        values = self.voters(self.inputs(pixels))
        by_name = dict(zip(self.voters.outputs, values, strict=True))
        answer, *details = (by_name[name] for name in self.outputs)
        return [answer, *(detail[0] for detail in details)]

    def inputs(self, pixels: Tensor) -> Tensor:
        """Resize, crop and normalise H x W x C `pixels`, into a batch of one."""
        down, across = self._resampling_matrices(pixels)
        if self.steps.bands:
            image = _scaled_bands(pixels.permute(2, 0, 1).float(), self.steps.bands)
            image = (down.float() @ image @ across.float().T).clamp(0, WHITE)
        else:  # Exactly as Pillow: across and then down, in whole grey levels after each.
            # Older runtimes would fuse a later transposition into a product that lacks doubles.
            across = _fixed_point(across.T)
            image = _round_to_bytes(pixels.permute(2, 0, 1).double() @ across)
            image = _round_to_bytes(_fixed_point(down) @ image).float()
        mean, std = torch.tensor([self.steps.mean, self.steps.std])[..., None, None]
        return ((image / WHITE - mean) / std)[None]

    def _resampling_matrices(self, pixels: Tensor) -> list[Tensor]:
        """For each axis, the bicubic weights that resize and centre-crop it, as output x input.

        Sizes stay whole numbers, as runtimes round differently.
        """
        indices = [torch.arange(pixels.shape[axis]) for axis in (0, 1)]
        size = torch.stack([along.max() + 1 for along in indices])
        kept = size
        if not self.steps.is_whole:
            kept = torch.minimum(size, MAX_ASPECT_RATIO * size.min())
        resized = torch.tensor(sides(self.steps.resize))
        if isinstance(self.steps.resize, int):
            resized = _floor_divide(resized * kept, kept.min())

        matrices = []
        for axis, crop in enumerate(sides(self.steps.crop)):
            step = kept[axis].double() / resized[axis]
            crop_start = ((resized[axis] - crop) / 2).round()
            centres = (crop_start + torch.arange(crop)[:, None] + 0.5).double() * step
            kept_start = ((size[axis] - kept[axis]) / 2).round()
            positions = indices[axis] + 0.5 - kept_start
            matrices.append(cubic(positions.double(), centres, step, kept[axis].double()))
        return matrices


def _fixed_point(weights: Tensor) -> Tensor:
    return (weights * FIXED_POINT).round() / FIXED_POINT


def _floor_divide(dividend: Tensor, divisor: Tensor) -> Tensor:
    """A quotient rounded down, by way of the nearest whole number, which any runtime gets right."""
    nearest = (dividend / divisor).round().long()
    return nearest - (nearest * divisor > dividend).long()


def _scaled_bands(values: Tensor, bands: Bands) -> Tensor:
    values = values.index_select(0, torch.tensor(bands.pick))
    low, high = torch.tensor(bands.ranges).T[..., None, None]
    values = torch.where(values.abs() <= LARGEST, values, low)
    return ((values - low) * (WHITE / (high - low))).clamp(0, WHITE)


def _round_to_bytes(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(0, WHITE)


def classifier_model(
    backbones: Sequence[nn.Module],
    classifier: Classifier,
    steps: Preprocessing,
    is_fast: bool,
    cut: float | None = None,
) -> Any:
    """The ONNX model from pixels to a label. If `is_fast`, transformers run in 8 bits."""
    if len(steps.mean) != RGB and not steps.bands:
        raise InputError("onnx-classifier takes RGB images, and this run does not. Use onnx.")
    network = FromPixels(VotingGraph(backbones, classifier, cut), steps)
    example = torch.zeros(37, 41, RGB, dtype=torch.uint8)
    if steps.bands and steps.bands.count:
        example = torch.zeros(37, 41, steps.bands.count)
    transformers: list[nn.Module] = []
    engines = engines_for(backbones, partial(_placeholder, transformers)) if is_fast else {}
    with driven_by(engines):
        model = traced(network, "pixels", example, {0: "height", 1: "width"}, network.outputs)
    _replace_placeholders(model, transformers)
    take_batches(model.graph)
    if classifier.memory is None:
        _add_label_output(model.graph, classifier)
    elif cut is not None:
        _add_verdict_output(model.graph, verdicts(classifier))
    return with_metadata(model, classes=classifier.classes)


def _placeholder(transformers: list[nn.Module], network: nn.Module) -> Engine:
    """An engine that leaves one node in the trace, with the network's place in `transformers`."""
    shape, number = quantised.token_shape(network), len(transformers)
    transformers.append(network)

    def tokens(image: Tensor) -> tuple[Tensor, Tensor]:
        middle, last = torch.onnx.ops.symbolic_multi_out(
            f"{PLACEHOLDER_DOMAIN}::Tokens",
            [image],
            {"network": number},
            dtypes=[torch.float32] * 2,
            shapes=[shape] * 2,
        )
        return middle, last

    return tokens


def _replace_placeholders(model: Any, transformers: list[nn.Module]) -> None:
    """Put the 8-bit graphs, which `predict` runs too, in the place of the placeholders.

    A network only ever sees one input, so its graph goes in once.
    """
    from onnx import helper

    nodes, constants, inserted = [], dict[str, Any](), set()
    for node in model.graph.node:
        if node.domain != PLACEHOLDER_DOMAIN:
            nodes.append(node)
            continue
        number = helper.get_node_attr_value(node, "network")
        prefix = f"network_{number}_"
        if number not in inserted:
            inner = quantised.quantised_graph(transformers[number], prefix).graph
            nodes += [helper.make_node("Identity", node.input, [f"{prefix}image"]), *inner.node]
            constants |= {constant.name: constant for constant in inner.initializer}
            inserted.add(number)
        for source, output in zip(("middle", "last"), node.output, strict=True):
            if output:
                nodes.append(helper.make_node("Identity", [prefix + source], [output]))
    del model.graph.node[:]
    model.graph.node.extend(nodes)

    opsets = [entry for entry in model.opset_import if entry.domain != PLACEHOLDER_DOMAIN]
    del model.opset_import[:]
    model.opset_import.extend(opsets)
    model.graph.initializer.extend(constants.values())


def _add_verdict_output(graph: Any, names: list[str]) -> None:
    """Add the output `label`: the first of the `names`, or the second if it `is_anomaly`."""
    from onnx import TensorProto, helper, numpy_helper

    texts = np.array([name.encode(errors="replace") for name in names], object)
    graph.initializer.append(numpy_helper.from_array(texts, "names"))
    graph.initializer.append(numpy_helper.from_array(np.array([-1], np.int64), "in_a_row"))
    graph.node.append(helper.make_node("Reshape", ["is_anomaly", "in_a_row"], ["verdicts"]))
    graph.node.append(helper.make_node("Cast", ["verdicts"], ["vote"], to=TensorProto.INT64))
    graph.node.append(helper.make_node("Gather", ["names", "vote"], ["label"]))
    graph.output.append(helper.make_tensor_value_info("label", TensorProto.STRING, ["images"]))


def _add_label_output(graph: Any, classifier: Classifier) -> None:
    """Put `label` in place of the output `vote`. torch has no strings, so it is added here."""
    from onnx import TensorProto, helper, numpy_helper

    def constant(name: str, values: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def texts(name: str, values: list[str]) -> str:
        return constant(name, np.array([text.encode(errors="replace") for text in values], object))

    def node(kind: str, inputs: list[str], output: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    if not classifier.is_multilabel:
        node("Gather", [texts("names", classifier.classes), "vote"], "label")
    else:
        label = empty = texts("label_empty", [""])
        for column, name in sorted(enumerate(classifier.classes), key=lambda pair: pair[1]):
            key = f"label_{column}"
            index = constant(f"{key}_index", np.array(column, np.int64))
            is_chosen = node("Gather", ["vote", index], f"{key}_is_chosen", axis=1)
            is_first = node("Equal", [label, empty], f"{key}_is_first")
            tail = texts(f"{key}_tail", [SEPARATOR + name])
            appended = node("StringConcat", [label, tail], f"{key}_further")
            alone = texts(f"{key}_name", [name])
            with_class = node("Where", [is_first, alone, appended], f"{key}_longer")
            label = node("Where", [is_chosen, with_class, label], key)
        node("Identity", [label], "label")
    graph.output[0].CopyFrom(helper.make_tensor_value_info("label", TensorProto.STRING, ["images"]))

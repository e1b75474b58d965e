"""A vision transformer as an ONNX graph whose matrix products are of 8-bit integers.

The graph is written from the weights, which takes a fraction of a second and needs no images.
Activations are scaled as they come, and one image at a time, so no image affects another.
"""

import hashlib
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from guess_solo.models.grids import grid_stages

OPSET, IR_VERSION, OLDEST_RUNTIME = 20, 9, "1.17"
"""The newest that this version of ONNX Runtime loads. It is the first that can join strings."""
LEVELS = 63
"""The weights' levels on either side of zero. With more, a CPU without VNNI overflows."""
MIN_WIDTH = 192
"""A narrower network spends too little of its time in matrix products."""


def can_be_quantised(network: Any) -> bool:
    """Whether it is one of timm's plain vision transformers, with nothing that the graph lacks."""
    if type(network).__name__ != "VisionTransformer" or network.embed_dim < MIN_WIDTH:
        return False
    expected = {"Block", "Attention", "Mlp", "Linear", "LayerNorm", "LayerScale", "GELU"}
    kinds = {type(part).__name__ for block in network.blocks for part in block.modules()}
    first = network.blocks[0]
    others = (first.attn.q_norm, first.attn.norm, first.mlp.norm, network.patch_embed)
    return (
        kinds <= expected | {"Dropout", "DropPath", "Identity"}
        and [type(part).__name__ for part in others] == ["Identity"] * 3 + ["PatchEmbed"]
        and getattr(first.attn, "gate", None) is None
        and not network.patch_embed.dynamic_img_pad
    )


@torch.no_grad()
def quantised_graph(network: Any, prefix: str = "") -> ModelProto:
    """A graph from one 1 x C x H x W `image` to the tokens of the `middle` and `last` grids.

    The names of all values begin with `prefix`. Constants are named by their content.
    """
    outputs = f"{prefix}middle", f"{prefix}last"
    graph, stages = _Graph(prefix), dict(zip(grid_stages(network), outputs, strict=True))
    tokens = graph.norm(graph.embedding(network), network.norm_pre)
    for stage, block in enumerate(network.blocks):
        tokens = graph.add("Add", tokens, graph.attention(tokens, block))
        tokens = graph.add("Add", tokens, graph.perceptron(tokens, block))
        if stage in stages:
            graph.add("Identity", graph.norm(tokens, network.norm), name=stages[stage])

    patches = network.patch_embed
    shapes = {f"{prefix}image": (1, patches.proj.in_channels, *patches.img_size)}
    shapes |= dict.fromkeys(stages.values(), token_shape(network))
    image, *grids = (
        helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in shapes.items()
    )
    body = helper.make_graph(
        graph.nodes, "quantised", [image], grids, list(graph.constants.values())
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION)


def token_shape(network: Any) -> tuple[int, int, int]:
    return 1, network.num_prefix_tokens + network.patch_embed.num_patches, network.embed_dim


class _Graph:
    """Each method adds nodes, and returns the name of their output."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[Any] = []
        self.constants: dict[str, TensorProto] = {}

    def add(self, kind: str, *inputs: str | Tensor, name: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = name or f"{self.prefix}quantised_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def embedding(self, network: Any) -> str:
        conv, width = network.patch_embed.proj, network.embed_dim
        weights = [conv.weight] if conv.bias is None else [conv.weight, conv.bias]
        grid = self.add("Conv", f"{self.prefix}image", *weights, strides=list(conv.stride))
        rows = self.add("Reshape", grid, torch.tensor([1, width, -1]))
        patches = self.norm(self.add("Transpose", rows, perm=[0, 2, 1]), network.patch_embed.norm)
        # What timm makes of blank patches is what it adds to any: their places, and its own tokens.
        image = conv.weight.new_zeros(1, conv.in_channels, *network.patch_embed.img_size)
        blank = torch.zeros_like(network.patch_embed(image))
        prefix = torch.tensor([0, network.num_prefix_tokens, 0, 0, 0, 0])
        return self.add("Add", self.add("Pad", patches, prefix), network._pos_embed(blank))

    def attention(self, tokens: str, block: Any) -> str:
        layer, normed = block.attn, self._bytes(self.norm(tokens, block.norm1))
        weights, biases = (values.chunk(3) for values in _weights(layer.qkv))

        def by_head(part: int, order: list[int]) -> str:
            rows = self._product(normed, weights[part], biases[part])
            heads = self.add("Reshape", rows, torch.tensor([0, 0, layer.num_heads, -1]))
            return self.add("Transpose", heads, perm=order)

        queries, keys = by_head(0, [0, 2, 1, 3]), by_head(1, [0, 2, 3, 1])
        scores = self.add("Mul", self.add("MatMul", queries, keys), torch.tensor(layer.scale))
        mixed = self.add("MatMul", self.add("Softmax", scores), by_head(2, [0, 2, 1, 3]))
        mixed = self.add("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self.add("Reshape", mixed, torch.tensor([0, 0, -1]))
        return self._product(self._bytes(mixed), *_weights(layer.proj, block.ls1))

    def perceptron(self, tokens: str, block: Any) -> str:
        layer, normed = block.mlp, self._bytes(self.norm(tokens, block.norm2))
        hidden = self._product(normed, *_weights(layer.fc1))
        hidden = self.add("Gelu", hidden, approximate=getattr(layer.act, "approximate", "none"))
        return self._product(self._bytes(hidden), *_weights(layer.fc2, block.ls2))

    def norm(self, tokens: str, layer: Any) -> str:
        if isinstance(layer, nn.Identity):
            return tokens
        return self.add("LayerNormalization", tokens, layer.weight, layer.bias, epsilon=layer.eps)

    def _bytes(self, values: str) -> list[str]:
        """The values as bytes, their scale, and the byte that stands for zero."""
        names = [f"{values}_{part}" for part in ("bytes", "scale", "zero")]
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [values], names))
        return names

    def _product(self, quantised: list[str], weight: Tensor, bias: Tensor) -> str:
        """A linear layer on quantised values, in nodes that ONNX Runtime makes one kernel of."""
        (values, scale, zero), steps = quantised, weight.abs().amax(dim=1).clamp(min=1e-12) / LEVELS
        whole = (weight.T / steps).round().to(torch.int8)
        sums = self.add("MatMulInteger", values, whole, zero, torch.zeros_like(whole[0]))
        floats = self.add("Cast", sums, to=TensorProto.FLOAT)
        return self.add("Add", self.add("Mul", floats, self.add("Mul", scale, steps)), bias)

    def _constant(self, values: Tensor) -> str:
        array = np.ascontiguousarray(values.detach().cpu().numpy())
        name = f"{array.dtype}_{array.shape}_{hashlib.sha256(array.data).hexdigest()[:16]}"
        self.constants[name] = numpy_helper.from_array(array, name)
        return name


def _weights(layer: nn.Linear, scaling: nn.Module | None = None) -> tuple[Tensor, Tensor]:
    """A linear layer's weight and bias, with any `LayerScale` that follows it folded in."""
    ones = layer.weight.new_ones(layer.out_features)
    factors, bias = getattr(scaling, "gamma", ones), 0 * ones if layer.bias is None else layer.bias
    return layer.weight * factors[:, None], bias * factors

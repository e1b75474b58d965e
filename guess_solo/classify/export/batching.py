"""Lets an ONNX graph for one image take a batch too."""

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

IMAGE_AXES = 3


def take_batches(graph: GraphProto) -> None:
    """Make `graph` loop over any axis that stands before its input's height, width and channels.

    Each image goes through by itself, so none affects another's rounding. The outputs gain that
    axis. The first has it already, with a length of 1 for a single image.
    """
    [pixels], outputs = graph.input, list(graph.output)
    body = _as_loop_body(graph)
    del graph.initializer[:]
    nodes: list[NodeProto] = []

    def add(kind: str, *inputs: str | list[int], name: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else constant(value) for value in inputs]
        name = name or f"batch_{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def constant(values: list[int]) -> str:
        name = f"batch_constant_{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    batch_axes = add("Shape", pixels.name, end=-IMAGE_AXES)
    shape = add("Concat", [-1], add("Shape", pixels.name, start=-IMAGE_AXES), axis=0)
    count = add("Squeeze", add("Shape", add("Reshape", pixels.name, shape, name="batch"), end=1))
    stacked = [f"stacked_{output.name}" for output in outputs]
    nodes.append(helper.make_node("Loop", [count, ""], stacked, body=body))

    for number, (output, name) in enumerate(zip(outputs, stacked, strict=True)):
        sides = [axis.dim_value for axis in output.type.tensor_type.shape.dim]
        if number == 0:
            add("Reshape", name, [-1, *sides[1:]], name=output.name)
        else:
            add("Reshape", name, add("Concat", batch_axes, sides, axis=0), name=output.name)
        output.type.tensor_type.ClearField("shape")
    pixels.type.tensor_type.ClearField("shape")
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


def _as_loop_body(graph: GraphProto) -> GraphProto:
    """A copy of `graph` that takes its image from `batch`."""
    [pixels] = graph.input
    inner = {value.name: f"one_{value.name}" for value in (pixels, *graph.output)}
    nodes = [
        helper.make_node("Gather", ["batch", "turn"], [inner[pixels.name]]),
        helper.make_node("Identity", ["goes_on"], ["still_goes_on"]),
        *graph.node,
    ]
    turn, goes_on, still_goes_on = (
        helper.make_tensor_value_info("turn", TensorProto.INT64, []),
        helper.make_tensor_value_info("goes_on", TensorProto.BOOL, []),
        helper.make_tensor_value_info("still_goes_on", TensorProto.BOOL, []),
    )
    body = helper.make_graph(nodes, "one image", [turn, goes_on], [still_goes_on, *graph.output])
    # From outside the loop, ONNX Runtime would fuse other kernels than it does for `predict`.
    body.initializer.extend(graph.initializer)
    for node in body.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    for output in body.output:
        output.name = inner.get(output.name, output.name)
    image = body.value_info.add()
    image.CopyFrom(pixels)
    image.name = inner[pixels.name]
    return body

"""Convolutions of float64, for which ONNX Runtime has no kernel. `attributes` are those of a Conv."""

import itertools
import math
from typing import Any

import numpy as np

from netwright.core import DataType
from netwright.formats.onnx.writing.graph import Graph, Node, Value

_BYTES = DataType.UINT8, DataType.INT8


def as_product(graph: Graph, x: Value, weights: Value, attributes: dict[str, Any]) -> Value:
    """The weights times a matrix that has a column for each window."""
    (outputs, inputs, *kernel), groups = weights.info.static_shape, attributes["group"]
    axes, dilations = list(range(2, len(kernel) + 2)), attributes["dilations"]
    if any(pads := attributes.get("pads", ())):
        x = graph.pad(x, [0, 0, *pads[: len(kernel)], 0, 0, *pads[len(kernel) :]])
    taps = []
    for place in itertools.product(*map(range, kernel)):
        starts = [index * dilation for index, dilation in zip(place, dilations, strict=True)]
        ends = [(i + 1 - size) * step or 2**62 for i, size, step in zip(place, kernel, dilations, strict=True)]
        taps.append(graph.slice(x, starts, ends, axes, attributes["strides"]))
    depth, sizes = inputs * math.prod(kernel), graph.shape(taps[0], axes)
    stacked = graph.op("Concat", *(graph.unsqueeze(tap, [2]) for tap in taps), axis=2)
    columns = graph.reshape(stacked, [graph.shape(x, [0]), groups, depth, graph.reduce("ReduceProd", sizes, [0], True)])
    product = graph.op("MatMul", graph.reshape(weights, [groups, outputs // groups, depth]), columns)
    return graph.reshape(product, [graph.shape(x, [0]), outputs, sizes])


def integer_convolution(graph: Graph, x: Value, weights: Value, attributes: dict[str, Any]) -> Value | None:
    """ConvInteger, if both operands are 8-bit integers less a zero point. That is how the reader spells it."""
    image, kernels = _steps(graph, x), _steps(graph, weights)
    fits_int32 = math.prod(weights.info.static_shape[1:]) * 255**2 < 2**31
    if not (image and kernels and fits_int32 and graph.opset >= 10):
        return None
    operands = image[0], kernels[0], image[1], kernels[1]
    return graph.cast(graph.ops("ConvInteger", *operands, outputs=[DataType.INT32], **attributes)[0], x.data_type)


def _steps(graph: Graph, value: Value) -> tuple[Value, Value | None] | None:
    node = _producer(graph, value)
    operands = [each for each in node.inputs if each] if node and node.op_type == "Sub" else [value]
    if any(not each.known or each.info.rank for each in operands[1:]):
        return None
    for data_type in _BYTES:
        stored, *point = (_narrowed(graph, each, data_type) for each in operands)
        if stored and all(point):
            return stored, point[0] if point else None
    return None


def _narrowed(graph: Graph, value: Value, data_type: DataType) -> Value | None:
    if (array := value.constant) is not None:
        is_exact = np.array_equal(array, np.clip(np.rint(array), *data_type.integer_range))
        return graph.constant(array.astype(data_type.numpy)) if is_exact else None
    node = _producer(graph, value)
    source = node.inputs[0] if node and node.op_type == "Cast" else None
    return source if source and source.data_type is data_type else None


def _producer(graph: Graph, value: Value) -> Node | None:
    return next((node for node in reversed(graph.nodes) if value.origin in node.outputs and not node.domain), None)

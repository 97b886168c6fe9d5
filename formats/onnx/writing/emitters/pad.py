"""Writes Pad, as ONNX's Pad or as a Gather for each axis."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, dims
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.windows import flat
from netwright.layers.sizes import are_fixed

_M = L.PaddingMode


@emits(L.PadDescriptor)
def pad(graph: Graph, descriptor: L.PadDescriptor, input: Value, pads: Value | None, value: Value | None) -> Value:
    rank, mode = input.info.rank, descriptor.mode
    if not rank:
        return input
    pairs: Any = descriptor.pads if pads is None else None if pads.constant is None else pads.constant.tolist()
    amounts: Any = pairs and flat(pairs)
    if pads and pairs is None:
        amounts = graph.reshape(graph.transpose(graph.cast(pads, DataType.INT64), (1, 0)), [-1])
    if mode is _M.CONSTANT:
        if value:
            return graph.pad(input, amounts, graph.scalar(value))
        return graph.pad(input, amounts, descriptor.value if repr(descriptor.value) != "0.0" else 0)
    if pairs and _is_plain(graph, mode, input, pairs):
        return graph.pad(input, amounts, mode=mode.value)
    vector, result = amounts if isinstance(amounts, Value) else graph.integers(amounts), input
    for axis, size in enumerate(input.info.shape):
        if pairs and isinstance(size, int) and are_fixed(pairs[axis]):
            (before, after), name = pairs[axis], mode.value
            kept = np.arange(max(-before, 0), size + min(after, 0))
            indices = graph.constant(np.pad(kept, (max(before, 0), max(after, 0)), name))  # type: ignore[call-overload]
        else:
            ends = (graph.op("Gather", vector, np.int64(index)) for index in (axis, rank + axis))
            indices = _sources(graph, mode, graph.squeeze(graph.shape(input, [axis]), [0]), *ends)
        if not pairs or tuple(pairs[axis]) != (0, 0):
            result = graph.op("Gather", result, indices, axis=axis)
    return result


def _is_plain(graph: Graph, mode: L.PaddingMode, input: Value, pairs: Any) -> bool:
    """Tell whether ONNX's Pad does this. ONNX Runtime reflects once at most, and differs on cropping.

    A size that varies is taken to be large enough.
    """
    if mode is _M.SYMMETRIC or (mode is _M.WRAP and graph.opset < 19):
        return False
    return all(
        dims.is_nonnegative(amount) and not (mode is _M.REFLECT and amount != 0 and dims.is_nonnegative(amount - size))
        for size, pair in zip(input.info.shape, pairs, strict=True)
        for amount in pair
    )


def _sources(graph: Graph, mode: L.PaddingMode, size: Value, before: Value, after: Value) -> Value:
    """Compute, in the graph, the index that each position of a padded axis copies."""
    op = graph.op
    first = op("Max", op("Neg", before), 0)
    count = op("Add", op("Sub", size, first), op("Min", after, 0))
    places = op("Range", op("Neg", op("Max", before, 0)), op("Add", count, op("Max", after, 0)), 1)
    if mode is _M.EDGE:
        places = op("Min", op("Max", places, 0), op("Sub", count, 1))
    elif mode is _M.WRAP:
        places = op("Mod", places, op("Max", count, 1))
    else:
        period = op("Max", op("Mul", op("Sub", count, int(mode is _M.REFLECT)), 2), 1)
        places = op("Mod", places, period)
        places = op("Min", places, op("Sub", op("Sub", period, int(mode is _M.SYMMETRIC)), places))
    return op("Add", places, first)

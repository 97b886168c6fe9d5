"""Writes max, average and L2 pooling."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.windows import auto_pad, channels_first, fixed_pads, flat, in_layout, measured_pads
from netwright.layers.nn.window import Pads


@emits(L.Pooling1dDescriptor, L.Pooling2dDescriptor, L.Pooling3dDescriptor)
def pooling(graph: Graph, descriptor: L.PoolingDescriptor, input: Value) -> Value:
    x = channels_first(graph, input, descriptor.layout)
    if descriptor.algorithm is L.PoolingAlgorithm.L2:
        x = graph.widened(x)
        y = graph.op("Sqrt", _pooled(graph, descriptor, graph.op("Mul", x, x).seen_as(x.info)))
    else:
        y = _pooled(graph, descriptor, x)
    return in_layout(graph, graph.cast(y, input.data_type), descriptor.layout)


def _pooled(graph: Graph, pooling: L.PoolingDescriptor, x: Value) -> Value:
    """Write the maximum or the average of each window, with the simplest padding that runtimes get right."""
    is_max, kernel = pooling.algorithm is L.PoolingAlgorithm.MAX, pooling.window
    if x.data_type.is_integer and x.data_type.numpy.itemsize > 4:
        raise Refusal(f"ONNX cannot pool {x.data_type}; cast to a narrower type")
    counted = {} if is_max or not pooling.count_padding else {"count_include_pad": 1}
    pads = fixed_pads(pooling, x, kernel)
    if pads is None:
        if mode := auto_pad(pooling, kernel):
            return _pool(graph, pooling, x, is_max, auto_pad=mode, **counted)
        return _padded_first(graph, pooling, x, is_max, measured_pads(graph, pooling, x, kernel), [0] * len(kernel))
    ends = list(_ends(pooling, x, pads))
    kept = tuple((before, min(after, end)) for (before, after), end in zip(pads, ends, strict=True))
    overhangs = [end - after for (_, after), end in zip(kept, ends, strict=True)]
    if _sees_data_everywhere(pooling, x, kept, overhangs):
        if not any(overhangs):
            return _pool(graph, pooling, x, is_max, pads=flat(kept), **counted)
        # Before opset 22, shape inference counts a last window that runtimes drop.
        geometry = zip(pads, pooling.strides, pooling.spans(kernel), strict=True)
        if graph.opset >= (10 if all(after + stride <= span for (_, after), stride, span in geometry) else 22):
            return _pool(graph, pooling, x, is_max, pads=flat(pads), ceil_mode=1, **counted)
        if not counted:
            return _pool(graph, pooling, x, is_max, pads=[*(before for before, _ in pads), *ends])
    return _padded_first(graph, pooling, x, is_max, flat([(0, 0), (0, 0), *kept]), overhangs)


def _pool(graph: Graph, pooling: L.PoolingDescriptor, x: Value, is_max: bool, **attributes: Any) -> Value:
    dilations = list(pooling.dilations) if max(pooling.dilations) > 1 else None
    geometry = {"kernel_shape": list(pooling.window), "strides": list(pooling.strides), "dilations": dilations}
    return graph.op("MaxPool" if is_max else "AveragePool", x, **geometry, **attributes)


def _ends(pooling: L.PoolingDescriptor, x: Value, pads: Pads) -> Iterator[int]:
    """Yield the padding at the end of each axis with which plain rounding down gives the layer's windows."""
    geometry = zip(x.info.shape[2:], pads, pooling.spans(pooling.window), pooling.strides, strict=True)
    for size, (before, after), span, stride in geometry:
        end = after + (stride - 1) * (pooling.ceil_mode and not isinstance(pooling.padding, L.AutoPadding))
        end = max(end - stride, min(end, span - 1))  # a last window that would start after the data is dropped
        unreached = (size + before + end - span) % stride if isinstance(size, int) else 0
        yield max(end - unreached, min(end, after))


def _sees_data_everywhere(pooling: L.PoolingDescriptor, x: Value, pads: Pads, overhangs: Sequence[int]) -> bool:
    """Tell whether no window lies wholly in the padding. Runtimes refuse, drop or disagree on such a one."""
    geometry = zip(x.info.shape[2:], pads, overhangs, pooling.window, pooling.dilations, strict=True)
    return all(
        max(before, after + overhang) < kernel
        and (dilation == 1 or not before or (isinstance(size, int) and size >= dilation))
        for size, (before, after), overhang, kernel, dilation in geometry
    )


def _padded_first(
    graph: Graph, pooling: L.PoolingDescriptor, x: Value, is_max: bool, pads: Value | list[int], overhangs: list[int]
) -> Value:
    """Pad the image and then pool it. A pooled image of ones tells how much of each window is real."""
    op, rank = graph.op, x.info.rank

    def pooled(image: Value, padding: float, overhang: float, takes_max: bool = False) -> Value:
        image = graph.pad(image, pads, padding)
        if any(overhangs):
            image = graph.pad(image, [0] * (rank + 2) + overhangs, overhang)
        return _pool(graph, pooling, image, takes_max)

    ones = op("Expand", np.float32(1), graph.integers([1, 1, graph.shape(x, range(2, rank))]))
    sees_data = op("Greater", pooled(ones, 0, 0, takes_max=True), 0)
    if is_max:
        lowest = -math.inf if x.data_type.is_float else x.data_type.integer_range[0]
        return op("Where", sees_data, pooled(x, lowest, lowest, takes_max=True), 0)
    x = graph.widened(x)
    share = graph.cast(pooled(ones, int(pooling.count_padding), 0), x.data_type)
    return op("Where", sees_data, op("Div", pooled(x, 0, 0), share), 0)

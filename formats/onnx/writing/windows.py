"""Provides what the emitters of images share: ONNX's layout, and the padding of a sliding window."""

from collections.abc import Sequence
from typing import Any

from netwright import layers as L
from netwright.core import Dim
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.layers.nn.window import Pads
from netwright.layers.sizes import are_fixed


def channels_first(graph: Graph, value: Value, layout: L.DataLayout) -> Value:
    """Transpose an image or its weights from `layout` to ONNX's layout."""
    return graph.transpose(value, layout.permutation_to(L.DataLayout.NCHW, value.info.rank))


def in_layout(graph: Graph, value: Value, layout: L.DataLayout) -> Value:
    """Transpose a result that has its channels first to the layer's `layout`."""
    return graph.transpose(value, L.DataLayout.NCHW.permutation_to(layout, graph.output_infos[0].rank))


def flat(pairs: Sequence[tuple[int, int]]) -> list[int]:
    """List (before, after) pairs as ONNX does: all the amounts before, and then all those after."""
    return [pair[side] for side in (0, 1) for pair in pairs]


def fixed_pads(window: L.WindowDescriptor, x: Value, kernel: Sequence[int]) -> Pads | None:
    """Return the padding of `x`, whose channels are first, or None if it varies with the sizes."""
    sizes = x.info.shape[2:]
    varies = any(not isinstance(size, int) and stride > 1 for size, stride in zip(sizes, window.strides, strict=True))
    if varies and isinstance(window.padding, L.AutoPadding):
        return None
    return window.pads([size if isinstance(size, int) else 1 for size in sizes], kernel)


def auto_pad(window: L.WindowDescriptor, kernel: Sequence[int]) -> str | None:
    """Return the `auto_pad` for "same" padding, or None for a window that ONNX Runtime would then misplace.

    That is one that is dilated, or smaller than its stride.
    """
    if max(window.dilations) > 1 or any(size < stride for size, stride in zip(kernel, window.strides, strict=True)):
        return None
    return "SAME_UPPER" if window.padding is L.AutoPadding.SAME else "SAME_LOWER"


def measured_pads(graph: Graph, window: L.WindowDescriptor, x: Value, kernel: Sequence[int]) -> Value:
    """Compute, in the graph, the `pads` of a Pad that gives `x` its "same" padding."""
    op, spans = graph.op, graph.integers([span - 1 for span in window.spans(kernel)])
    unused = op("Mod", op("Sub", graph.shape(x, range(2, x.info.rank)), 1), graph.integers(window.strides))
    total = op("Max", op("Sub", spans, unused), 0)
    before = op("Div", total if window.padding is L.AutoPadding.SAME else op("Add", total, 1), 2)
    return graph.integers([0, 0, before, 0, 0, op("Sub", total, before)])


def window_attributes(window: L.WindowDescriptor, sizes: Sequence[Dim], kernel: Sequence[Dim]) -> dict[str, Any]:
    """Return the strides, dilations and pads of an operator that has no `auto_pad`, or refuse padding that varies."""
    if isinstance(window.padding, L.AutoPadding) and not are_fixed((*sizes, *kernel)):
        raise Refusal("its 'same' padding depends on sizes that vary; fix them, or give the padding as numbers")
    pads = flat(window.pads(sizes, kernel))  # type: ignore[arg-type]
    return {"strides": list(window.strides), "dilations": list(window.dilations), "pads": pads}

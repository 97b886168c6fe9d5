"""What the emitters of images share: ONNX's layout, and padding that depends on sizes."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.formats.onnx.writing.graph import Graph, Value

Pairs = Sequence[tuple[int, int]]


def channels_first(graph: Graph, value: Value, layout: L.DataLayout) -> Value:
    return graph.transpose(value, layout.permutation_to(L.DataLayout.NCHW, value.info.rank))


def in_layout(graph: Graph, value: Value, layout: L.DataLayout) -> Value:
    """The layer's result, from one with its channels first."""
    return graph.transpose(value, L.DataLayout.NCHW.permutation_to(layout, graph.output_infos[0].rank))


def flat(pairs: Pairs) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def fixed_pads(window: L.WindowDescriptor, x: Value, kernel: Sequence[int]) -> Pairs | None:
    """The padding of `x`, whose channels are first, unless it varies with the sizes."""
    sizes = x.info.shape[2:]
    varies = any(not isinstance(size, int) and stride > 1 for size, stride in zip(sizes, window.strides, strict=True))
    if varies and isinstance(window.padding, L.AutoPadding):
        return None
    return window.pads([size if isinstance(size, int) else 1 for size in sizes], kernel)


def auto_pad(window: L.WindowDescriptor, kernel: Sequence[int]) -> str | None:
    """ONNX Runtime misplaces a window that is dilated, or smaller than its stride."""
    if max(window.dilations) > 1 or any(size < stride for size, stride in zip(kernel, window.strides, strict=True)):
        return None
    return "SAME_UPPER" if window.padding is L.AutoPadding.SAME else "SAME_LOWER"


def measured_pads(graph: Graph, window: L.WindowDescriptor, x: Value, kernel: Sequence[int]) -> Value:
    """The `pads` of a Pad that does what "same" does to `x`."""
    op, spans = graph.op, graph.integers([span - 1 for span in window.spans(kernel)])
    unused = op("Mod", op("Sub", graph.shape(x, range(2, x.info.rank)), 1), graph.integers(window.strides))
    total = op("Max", op("Sub", spans, unused), 0)
    before = op("Div", total if window.padding is L.AutoPadding.SAME else op("Add", total, 1), 2)
    return graph.integers([0, 0, before, 0, 0, op("Sub", total, before)])

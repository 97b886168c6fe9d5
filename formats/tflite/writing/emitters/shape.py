"""Writes the layers that measure a tensor, or make one to a size."""

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.tflite.writing.bounds import may_be_negative
from netwright.formats.tflite.writing.graph import Graph, number, type_number
from netwright.formats.tflite.writing.guards import refuse_unless
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, INDICES
from netwright.formats.tflite.writing.operands import index_tensor, int32_scalar, widened, wrap_negative
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.checks import axis_of


@emits(L.ShapeDescriptor)
def shape(graph: Graph, layer: Layer, descriptor: L.ShapeDescriptor) -> None:
    rank, data_type = layer.source().info.rank, descriptor.data_type
    axes = range(rank)[descriptor.start : descriptor.end]
    if len(axes) == rank:
        graph.add("SHAPE", layer.sources, layer.outputs, out_type=type_number(data_type.name))
    else:
        graph.bind(layer.output, graph.cast(graph.sizes(layer.source(), axes), data_type))


@emits(L.RankDescriptor)
def rank(graph: Graph, layer: Layer, descriptor: L.RankDescriptor) -> None:
    graph.bind(layer.output, number(layer.source().info.rank, descriptor.data_type))


@emits(L.FillDescriptor)
def fill(graph: Graph, layer: Layer, descriptor: L.FillDescriptor) -> None:
    value = widened(graph, layer.source(1), *FLOAT, *INDICES, DataType.INT8, DataType.INT16, DataType.BOOL)
    shape = index_tensor(graph, layer.source())
    graph.add_as("FILL", [shape, graph.scalar(value)], layer.output, value.info.data_type)


@emits(L.RangeDescriptor)
def arange(graph: Graph, layer: Layer, descriptor: L.RangeDescriptor) -> None:
    start, stop, step = (graph.scalar(widened(graph, layer.source(index), *FLOAT, *INDICES)) for index in range(3))
    data_type, (length,) = step.info.data_type, layer.output.info.shape
    # The kernel counts the steps in float32, which may give one more or less. Constants can be folded instead.
    refuse_unless(not data_type.is_float or not isinstance(length, int), "a range of constants must be computed first")
    if not isinstance(length, int) or not length:  # the kernel fails if the step leads away from the end
        if step.data is not None:
            stop = graph.elementwise("MAXIMUM" if step.data > 0 else "MINIMUM", start, stop)
        else:
            rises = graph.elementwise("GREATER", step, number(0, data_type))
            ends = (graph.elementwise(name, start, stop) for name in ("MAXIMUM", "MINIMUM"))
            stop = graph.elementwise("SELECT_V2", rises, *ends)
    graph.add_as("RANGE", [start, stop, step], layer.output, data_type)


@emits(L.OneHotDescriptor)
def one_hot(graph: Graph, layer: Layer, descriptor: L.OneHotDescriptor) -> None:
    indices, depth = index_tensor(graph, layer.source()), int32_scalar(graph, layer.source(1))
    if descriptor.wrap_negative and may_be_negative(layer.source()):
        indices = wrap_negative(graph, indices, depth)
    on, off = (graph.scalar(widened(graph, layer.source(i), *FLOAT, *INDICES, *BYTES, DataType.BOOL)) for i in (2, 3))
    axis = axis_of(descriptor.axis, layer.output.info.rank)
    graph.add_as("ONE_HOT", [indices, depth, on, off], layer.output, on.info.data_type, axis=axis)

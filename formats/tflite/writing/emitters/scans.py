"""Running totals along an axis."""

from netwright import layers as L
from netwright.core import Layer
from netwright.formats.tflite.writing.graph import Graph, ints
from netwright.formats.tflite.writing.limits import FLOAT, INDICES, refuse_unless
from netwright.formats.tflite.writing.operands import add_as, count, widened
from netwright.formats.tflite.writing.registry import emits


@emits(L.CumulativeDescriptor)
def cumulative(graph: Graph, layer: Layer, descriptor: L.CumulativeDescriptor) -> None:
    refuse_unless(descriptor.operation is L.CumulativeOperation.SUM, "LiteRT accumulates only sums; fix the axis")
    input, computed = widened(graph, layer.source(), *FLOAT, *INDICES), layer.inputs["axis"].source
    axis = count(graph, computed) if computed else ints(descriptor.axis)
    options = {"exclusive": descriptor.exclusive, "reverse": descriptor.reverse}
    add_as(graph, "CUMSUM", [input, axis], layer.output, input.info.data_type, **options)

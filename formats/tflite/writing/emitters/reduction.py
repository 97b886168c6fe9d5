"""Writes reductions and cumulative sums."""

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.graph import Graph, ints
from netwright.formats.tflite.writing.guards import check_alike, check_rank, check_type, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT, INDICES, MOVABLE, NARROW, SIGNED, XNNPACK_RANK
from netwright.formats.tflite.writing.operands import int32_scalar, widened
from netwright.formats.tflite.writing.registry import emits

_R = L.ReduceOperation
_NUMBERS = {_R.SUM: "SUM", _R.MEAN: "MEAN", _R.MAX: "REDUCE_MAX", _R.MIN: "REDUCE_MIN", _R.PRODUCT: "REDUCE_PROD"}
_BOOLEANS = {_R.MAX: "REDUCE_ANY", _R.MIN: "REDUCE_ALL"}


@emits(L.ReduceDescriptor)
def reduce(graph: Graph, layer: Layer, descriptor: L.ReduceDescriptor) -> None:
    input, operation = layer.source(), descriptor.operation
    name = (_BOOLEANS if input.info.data_type is DataType.BOOL else _NUMBERS).get(operation)
    if name is None:
        raise Refusal(f"no operator reduces to the {operation}")
    picks = operation in _BOOLEANS
    plain = (*MOVABLE, DataType.BOOL) if picks else (*FLOAT, *INDICES)
    check_type(input, *plain, quantized=SIGNED if operation is _R.PRODUCT else NARROW)
    check_alike(layer, input, scales=picks)
    check_rank(input, XNNPACK_RANK)
    axes = ints(descriptor.reduced_axes(input.info.rank))
    graph.add(name, [input, axes], layer.outputs, keep_dims=descriptor.keep_dims)


@emits(L.CumulativeDescriptor)
def cumulative(graph: Graph, layer: Layer, descriptor: L.CumulativeDescriptor) -> None:
    refuse_unless(descriptor.operation is L.CumulativeOperation.SUM, "LiteRT accumulates only sums; fix the axis")
    input, computed = widened(graph, layer.source(), *FLOAT, *INDICES), layer.inputs["axis"].source
    axis = int32_scalar(graph, computed) if computed is not None else ints(descriptor.axis)
    options = {"exclusive": descriptor.exclusive, "reverse": descriptor.reverse}
    graph.add_as("CUMSUM", [input, axis], layer.output, input.info.data_type, **options)

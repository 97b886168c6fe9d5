"""Writing elements by index."""

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.converting import Refusal
from netwright.formats.onnx.writing.emitters.gathering import as_coordinates, as_indices
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.layers.checks import axis_of

_F = L.ScatterFunction
_REDUCTIONS = {_F.ADD: ("add", 16), _F.MULTIPLY: ("mul", 16), _F.MAXIMUM: ("max", 18), _F.MINIMUM: ("min", 18)}
_CARRIERS = {DataType.FLOAT16: DataType.FLOAT32, DataType.BFLOAT16: DataType.FLOAT32, DataType.BOOL: DataType.INT32}


def _scatter(graph: Graph, op_type: str, function: L.ScatterFunction, *inputs: Value, axis: int | None = None) -> Value:
    if function is _F.UPDATE:
        return graph.op(op_type, *inputs, axis=axis)
    if function not in _REDUCTIONS:
        raise Refusal(f"ONNX's {op_type} cannot {function}")
    reduction, opset = _REDUCTIONS[function]
    graph.require(opset, f"{op_type} with the reduction {reduction!r}")
    input, indices, updates = inputs
    # ONNX Runtime reduces neither 16-bit floats nor, for all functions, booleans.
    carrier = _CARRIERS.get(input.data_type, input.data_type)
    operands = graph.cast(input, carrier), indices, graph.cast(updates, carrier)
    return graph.cast(graph.op(op_type, *operands, axis=axis, reduction=reduction), input.data_type)


@emits(L.ScatterNdDescriptor)
def scatter_nd(graph: Graph, descriptor: L.ScatterNdDescriptor, input: Value, indices: Value, updates: Value) -> Value:
    return _scatter(graph, "ScatterND", descriptor.function, input, as_coordinates(graph, indices), updates)


@emits(L.ScatterElementsDescriptor)
def scatter_elements(
    graph: Graph, descriptor: L.ScatterElementsDescriptor, input: Value, indices: Value, updates: Value
) -> Value:
    op_type = "Scatter" if graph.opset < 11 and descriptor.function is _F.UPDATE else "ScatterElements"
    axis = axis_of(descriptor.axis, input.info.rank)
    return _scatter(graph, op_type, descriptor.function, input, as_indices(graph, indices), updates, axis=axis)
